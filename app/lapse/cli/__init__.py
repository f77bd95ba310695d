"""The `lapse` command. Its imports are lazy where they are slow, so that it starts quickly."""

import sys

from lapse.cli import (
    browse,
    controls,
    definitions,
    events,
    fleet,
    forgetting,
    local,
    operate,
    quartz,
    run_now,
    schedules,
    timers,
    tokens,
    undo,
)
from lapse.cli.common import cli, complain
from lapse_schemas.errors import LapseError

__all__ = [
    "browse",
    "controls",
    "definitions",
    "events",
    "fleet",
    "forgetting",
    "local",
    "main",
    "operate",
    "quartz",
    "run_now",
    "schedules",
    "timers",
    "tokens",
    "undo",
]


def main() -> None:
    try:
        cli(prog_name="lapse")
    except LapseError as error:
        complain(str(error))
        sys.exit(1)
