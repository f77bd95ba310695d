"""The `lapse` command. Commands import what they need when they run, to start quickly."""

import sys
from importlib import import_module
from pkgutil import iter_modules

from lapse.cli.common import cli, complain
from lapse_schemas.errors import LapseError

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")  # which registers its commands


def main() -> None:
    try:
        cli(prog_name="lapse")
    except LapseError as error:
        complain(str(error))
        sys.exit(1)
