"""Trying Lapse on private servers."""

from pathlib import Path
from typing import Annotated

import typer

from lapse.cli.common import cli


@cli.command()
def dev(
    directory: Annotated[Path, typer.Option("--dir", help="Where the servers keep their data.")],
) -> None:
    """Run a private PostgreSQL and Kafka until stopped. When ready, writes DIR/env."""
    from lapse.dev import serve

    serve(directory)
