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
lazy from lapse.operations.definitions import edits
lazy from lapse_schemas.definitions import Ref

Name = Annotated[str | None, typer.Argument(help="An expiry, a schedule or an action.")]
Group = Annotated[str | None, typer.Option(help="Every schedule of this group instead.")]


@cli.command()
def pause(name: Name = None, group: Group = None, as_json: AsJson = False) -> None:
    """Stop an expiry, a schedule or an action from firing."""
    _switch(name, group, as_json, enabled=False)


@cli.command()
def resume(name: Name = None, group: Group = None, as_json: AsJson = False) -> None:
    """Undo a pause. An expiry or an action catches up; a schedule goes on from now."""
    _switch(name, group, as_json, enabled=True)


def _switch(name: str | None, group: str | None, as_json: bool, *, enabled: bool) -> None:
    verb = "resumed" if enabled else "paused"
    if name and not group:
        ref = with_database(lambda db: edits.set_enabled(db, name, enabled, actor()))
        return confirm(as_json, {verb: [str(ref)]}, f"{verb.title()} {ref}.")
    if name or not group:
        raise LapseError("Give either a name or --group.")
    changed = with_database(lambda db: edits.set_group_enabled(db, group, enabled, actor()))
    singly = with_database(lambda db: edits.paused_singly(db, group))
    sentence = f"{verb.title()} {_schedules(changed)}."
    if singly:
        sentence += f" Paused singly, and so left as they are: {_schedules(singly)}."
    result = {verb: list(map(str, changed)), "paused_singly": list(map(str, singly))}
    return confirm(as_json, result, sentence)


def _schedules(refs: list[Ref]) -> str:
    names = ", ".join(ref.name for ref in refs[:10]) + (", ..." if len(refs) > 10 else "")
    return f"{len(refs):,} schedule{'s' * (len(refs) != 1)}" + (f" ({names})" if refs else "")
