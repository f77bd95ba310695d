"""Looking through history, the change log and the expiries."""

from typing import Annotated

import typer

from lapse.cli.common import (
    AsJson,
    IdCursor,
    Limit,
    cli,
    print_json,
    print_page,
    print_table,
    say,
    with_database,
)
from lapse_schemas.errors import LapseError
lazy from lapse.operations.expiries import list_expiries
lazy from lapse.operations.paging import whole
lazy from lapse.operations.reports import runs as run_reports
lazy from lapse.operations.reports.changes import list_changes
lazy from lapse.operations.reports.overview import overview as read_overview


@cli.command()
def overview(as_json: AsJson = False) -> None:
    """Show what needs attention, and what is coming in the next hours."""
    found = with_database(read_overview)
    if as_json:
        return print_json(found)
    print_table(
        "Deadlines",
        ["name", "kind", "due now", "next hour", "next 6 h"],
        [(w.name, w.kind, w.overdue, w.next_hour, w.next_six_hours) for w in found.workloads],
    )
    print_table("Next schedules", ["name", "at"], [(s.name, s.next_at) for s in found.upcoming])
    print_table(
        "Needs attention",
        ["state", "name", "what", "since", "cause"],
        [(c.state, c.name, c.summary, c.since, c.cause) for c in found.concerns],
    )
    return None if found.concerns else say("Everything is on time.", "green")


@cli.command()
def expiries(as_json: AsJson = False) -> None:
    """List the expiries."""
    page = whole(with_database(list_expiries))
    columns = "name table deadline enabled overdue parked problem"
    print_page("Expiries", page, columns, as_json)


@cli.command()
def runs(
    run_id: Annotated[
        int | None, typer.Argument(min=1, max=2**63 - 1, help="List this run's firings instead.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="An expiry, a schedule or an action.")] = None,
    key: Annotated[str | None, typer.Option(help="Only runs that had this key.")] = None,
    outcome: Annotated[str | None, typer.Option(help="Such as done, failed or parked.")] = None,
    limit: Limit = 50,
    cursor: IdCursor = None,
    as_json: AsJson = False,
) -> None:
    """List batches of firings, newest first."""
    if run_id:
        run = with_database(lambda db: run_reports.get_run(db, run_id))
        if as_json:
            return print_json(run)
        return print_table(
            f"Run {run.id} of {run.name}: {run.outcome}",
            ["key", "due", "late", "took"],
            [(f.key, f.due_at, f.lateness_seconds, f.duration_seconds) for f in run.firings],
        )
    wanted = next(
        (known for known in run_reports.OUTCOMES if known == (outcome or "").lower()), None
    )
    if outcome and not wanted:
        raise LapseError(f"--outcome must be one of: {', '.join(run_reports.OUTCOMES)}.")
    page = with_database(lambda db: run_reports.list_runs(db, name, wanted, cursor, limit, key))
    return print_page(
        "Runs", page, "id started_at name outcome size lateness_seconds error", as_json
    )


@cli.command()
def changes(
    subject: Annotated[str | None, typer.Argument(help="Such as schedule.daily-report.")] = None,
    search: Annotated[str | None, typer.Option(help="Words of a name, verb or actor.")] = None,
    limit: Limit = 50,
    cursor: IdCursor = None,
    as_json: AsJson = False,
) -> None:
    """Show who changed what, newest first."""
    page = with_database(lambda db: list_changes(db, subject, cursor, limit, search))
    print_page("Changes", page, "at actor via verb subject summary", as_json)
