"""Putting rows back."""

from typing import Annotated

import typer

from lapse.cli.common import actor, cli, print_json, say, with_database
lazy from lapse.operations import undo as undoing
lazy from lapse.operations.definitions.backlog import Due
lazy from lapse.operations.undo import Undone


@cli.command()
def undo(
    name: Annotated[str, typer.Argument(help="An expiry that has `undo`.")],
    since: Annotated[
        str | None, typer.Option(help="Such as 10m, or a time with its offset.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="The same. Default: now.")] = None,
    key: Annotated[list[str] | None, typer.Option(help="Only this row. May be repeated.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Without --yes, only a preview.")] = False,
) -> None:
    """Put back the rows that an expiry has changed or deleted. Actions are not undone."""
    selection = undoing.Selection.parse({"since": since, "until": until, "keys": key or None})
    if not yes:
        seen = with_database(lambda db: undoing.preview(db, name, selection))
        _show(seen, "Would restore", as_json)
        if as_json or not seen.restored:
            return
        typer.confirm("Restore them?", abort=True)
        times = {"since": seen.since and seen.since.isoformat(), "until": seen.until.isoformat()}
        selection = selection.model_copy(update=times)
    result = with_database(lambda db: undoing.undo(db, name, selection, actor()))
    _show(result, "Restored", as_json)
    if result.failed:
        raise typer.Exit(1)


def _show(result: Undone, verb: str, as_json: bool) -> None:
    if as_json:
        return print_json(result)
    lines = [f"{verb} {Due(result.restored, result.keys)}."]
    if result.changed:
        lines.append(f"Left, because they have changed since: {result.changed:,}.")
    if result.failed:
        lines.append(f"Refused by PostgreSQL: {result.failed:,}. The first is {result.error}")
        lines.append("Mend the cause, and run the command again.")
    return say("\n".join(lines + result.notes))
