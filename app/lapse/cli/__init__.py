"""The `lapse` command. Commands import what they need when they run, to start quickly."""

import sys

from lapse.cli import definitions, fleet, local, operate
from lapse.cli.common import cli, complain
from lapse_schemas.errors import LapseError

__all__ = ["definitions", "fleet", "local", "main", "operate"]


def main() -> None:
    try:
        cli(prog_name="lapse")
    except LapseError as error:
        complain(str(error))
        sys.exit(1)
