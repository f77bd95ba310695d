"""Looking at a running installation, and steering it."""

from typing import Annotated

import typer

from lapse.cli.common import (
    AsJson,
    IdCursor,
    Limit,
    actor,
    cli,
    confirm,
    print_json,
    print_table,
    say,
    with_database,
)
from lapse_schemas.errors import LapseError
lazy from lapse.operations import failures as parked
lazy from lapse.operations import searching
lazy from lapse.operations.failures import Selection, list_failures
lazy from lapse.operations.reports.attention import concerns
lazy from lapse.operations.reports.explain import explain as explain_key
lazy from lapse.operations.reports.status import status as read_status

Ids = Annotated[
    list[int] | None, typer.Argument(min=1, max=2**63 - 1, help="From `lapse failures`.")
]
Source = Annotated[
    str | None, typer.Option(help="Those of this expiry or schedule, or this action's timers.")
]
Action = Annotated[str | None, typer.Option(help="All that ran this action, for whatever.")]
UpTo = Annotated[int | None, typer.Option(min=1, max=2**63 - 1, help="Leave later ids alone.")]
Every = Annotated[bool, typer.Option("--all", help="Every failure.")]


@cli.command()
def status(as_json: AsJson = False) -> None:
    """Show the instances, and what is overdue, paused, parked or broken."""
    report = with_database(read_status)
    if as_json:
        return print_json(report)
    print_table(
        "Instances",
        ["name", "version", "started", "partitions"],
        [(i.name, i.version, i.started_at, len(i.partitions) or None) for i in report.instances],
    )
    for title, sources in [("Expiries", report.expiries), ("Actions", report.actions)]:
        print_table(
            title,
            ["name", "does", "state", "overdue", "oldest", "running", "parked"],
            [
                (
                    *(s.name, s.does, "paused" if s.paused else "stopped" if s.problem else "on"),
                    *(s.overdue, s.oldest_overdue, s.running, s.parked),
                )
                for s in sources
            ],
        )
    print_table(
        f"Schedules ({len(report.schedules):,} of {report.schedule_count:,})",
        ["name", "when", "action", "next", "last", "outcome"],
        [
            (
                s.name,
                s.when,
                s.action,
                "paused" if s.paused else s.next_at,
                s.last_at,
                s.last_outcome,
            )
            for s in report.schedules
        ],
    )
    problems = list(map(str, with_database(lambda db: concerns(db, report))))
    if report.parked:
        problems.append(f"{report.parked:,} firings are parked. See `lapse failures`.")
    return say("\n".join(problems), "red") if problems else say("No problems.", "green")


@cli.command()
def explain(
    name: Annotated[str, typer.Argument(help="An expiry, a timer's action, or a schedule.")],
    key: Annotated[str | None, typer.Argument(help="The row's or the timer's key.")] = None,
    zone: Annotated[str, typer.Option(help="For the times in its sentences.")] = "UTC",
    as_json: AsJson = False,
) -> None:
    """Say why a row, timer or schedule has or has not fired."""
    found = with_database(lambda db: explain_key(db, name, key, zone))
    if as_json:
        return print_json(found)
    say(f"{found.definition} {found.key}: {found.state}")
    say("".join(f"  {reason}\n" for reason in found.reasons))
    return print_table(
        "History",
        ["run", "started", "outcome", "attempt", "late", "took", "worker", "error"],
        [
            (
                *(past.run_id, past.started_at, past.outcome, past.attempt),
                *(f"{past.lateness_seconds:.3f}s", f"{past.duration_seconds:.3f}s"),
                *(past.worker, past.error),
            )
            for past in found.history
        ],
    )


@cli.command()
def failures(
    name: Source = None,
    action: Action = None,
    limit: Limit = 50,
    cursor: IdCursor = None,
    as_json: AsJson = False,
) -> None:
    """List parked firings, newest first."""
    selection = Selection(name=name, action=action)
    page = with_database(lambda db: list_failures(db, selection, cursor, limit))
    if as_json:
        return print_json(page)
    print_table(
        "Failures",
        ["id", "parked", "name", "key", "attempts", "error"],
        [
            (f.id, f.parked_at, searching.Source(f.origin, f.source), f.key, f.attempts, f.error)
            for f in page.items
        ],
    )
    if page.next_cursor:
        say(f"For more, add --cursor {page.next_cursor}")
    return None if page.items else say("Nothing is parked.")


@cli.command()
def retry(
    ids: Ids = None,
    name: Source = None,
    action: Action = None,
    every: Every = False,
    up_to: UpTo = None,
    as_json: AsJson = False,
) -> None:
    """Try parked firings again."""
    selection = _selection(ids, name, action, every, up_to)
    result = with_database(lambda db: parked.retry(db, selection, actor()))
    confirm(as_json, result.model_dump(exclude_defaults=True), str(result))


@cli.command()
def discard(
    ids: Ids = None,
    name: Source = None,
    action: Action = None,
    every: Every = False,
    up_to: UpTo = None,
    as_json: AsJson = False,
) -> None:
    """Give parked firings up for good."""
    selection = _selection(ids, name, action, every, up_to)
    count = with_database(lambda db: parked.discard(db, selection, actor()))
    confirm(as_json, {"discarded": count}, f"{count:,} discarded.")


def _selection(
    ids: list[int] | None, name: str | None, action: str | None, every: bool, up_to: int | None
) -> Selection:
    if not (ids or (name or "").strip() or action or every):
        raise LapseError("Say which failures: their ids, --name NAME, --action NAME, or --all.")
    return Selection(ids=ids or None, name=name, action=action or None, up_to=up_to)
