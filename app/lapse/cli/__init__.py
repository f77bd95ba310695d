"""The `lapse` command. Commands import what they need when they run, to start quickly."""

import sys

from lapse.cli import browse, definitions, fleet, local, operate, schedules, timers, tokens
from lapse.cli.common import cli, complain
from lapse_schemas.errors import LapseError

__all__ = [
    "browse",
    "definitions",
    "fleet",
    "local",
    "main",
    "operate",
    "schedules",
    "timers",
    "tokens",
]


def main() -> None:
    try:
        cli(prog_name="lapse")
    except LapseError as error:
        complain(str(error))
        sys.exit(1)
