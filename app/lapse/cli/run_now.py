"""Firing schedules by hand: now, or for slots in the past."""

import sys
from typing import Annotated

import typer

from lapse.cli.common import AsJson, actor, cli, confirm, print_json, say, with_database
from lapse_schemas.errors import LapseError
lazy from lapse.operations import backfills, schedules
lazy from lapse.operations.backfills import Slots
lazy from lapse.operations.definitions import schedule_edits


@cli.command()
def run(
    name: Annotated[str | None, typer.Argument(help="A schedule.")] = None,
    group: Annotated[str | None, typer.Option(help="Each unpaused schedule of this group.")] = None,
    start: Annotated[
        str | None, typer.Option("--from", help="Run its past slots from this date or time on.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", help="And up to this one, inclusive.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Run past slots without asking.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop running past slots.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fire a schedule now, once, besides its usual times. Or run its past slots."""
    if bool(name) == bool(group):
        raise LapseError("Give either a name or --group.")
    if not (start or end or cancel):
        return _run_now(name, group, as_json)
    if name and start and end and not cancel:
        return _backfill(name, start, end, yes, as_json)
    if not name or start or end:
        raise LapseError(
            "For past slots, give one schedule with both --from and --to, or --cancel."
        )
    left = with_database(lambda db: backfills.cancel(db, name, actor()))
    return confirm(as_json, {"cancelled": left}, f"Cancelled the backfill, with {left:,} to go.")


def _run_now(name: str | None, group: str | None, as_json: bool) -> None:
    if name:
        refs = [with_database(lambda db: schedule_edits.run_now(db, name, actor()))]
    else:
        refs = with_database(lambda db: schedule_edits.run_group_now(db, group or "", actor()))
    waits_for = with_database(lambda db: schedules.obstacles(db, refs))
    what = str(refs[0]) if name else f"{len(refs):,} of the group's schedules"
    outlook = "will run once this is put right:" if waits_for else "will run now."
    result = {"queued": what if name else list(map(str, refs)), "waits_for": waits_for}
    confirm(as_json, result, "\n  ".join([f"{what} {outlook}", *waits_for]))


def _backfill(name: str, start: str, end: str, yes: bool, as_json: bool) -> None:
    def ask(**fields: object) -> Slots:
        request = backfills.Request.parse({"from": start, "to": end, **fields})
        return with_database(lambda db: backfills.backfill(db, name, request, actor()))

    found = ask(dry_run=True)
    if as_json:
        return print_json(ask(count=found.count) if yes else found)
    slots = f"{found.count:,} slot{'s' * (found.count != 1)}"
    say(f"{found.name} has {slots}, from {found.first.isoformat()} to {found.last.isoformat()}.")
    if not (yes or (sys.stdin.isatty() and typer.confirm("Run them?"))):
        raise LapseError("Nothing was run. To run them, add --yes.")
    ask(count=found.count)
    return say(f"They will run in order. See `lapse runs --name {found.name}`.")
