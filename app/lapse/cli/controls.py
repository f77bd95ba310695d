"""Pausing and resuming."""

from typing import Annotated

import typer

from lapse.cli.common import (
    AsJson,
    actor,
    cli,
    confirm,
    with_database,
)
from lapse_schemas.errors import LapseError

Name = Annotated[str | None, typer.Argument(help="An expiry or a schedule.")]
Group = Annotated[str | None, typer.Option(help="Every schedule of this group instead.")]


@cli.command()
def pause(name: Name = None, group: Group = None, as_json: AsJson = False) -> None:
    """Stop an expiry or a schedule from firing."""
    _switch(name, group, as_json, enabled=False)


@cli.command()
def resume(name: Name = None, group: Group = None, as_json: AsJson = False) -> None:
    """Undo a pause. An expiry catches up; a schedule goes on from now."""
    _switch(name, group, as_json, enabled=True)


def _switch(name: str | None, group: str | None, as_json: bool, *, enabled: bool) -> None:
    from lapse.operations.definitions import edits

    if name and not group:
        refs = [with_database(lambda db: edits.set_enabled(db, name, enabled, actor()))]
    elif group and not name:
        refs = with_database(lambda db: edits.set_group_enabled(db, group, enabled, actor()))
    else:
        raise LapseError("Give either a name or --group.")
    verb, names = "resumed" if enabled else "paused", list(map(str, refs))
    confirm(as_json, {verb: names}, f"{verb.title()} {', '.join(names)}.")
