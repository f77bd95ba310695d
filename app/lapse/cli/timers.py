"""Finding, setting and cancelling timers."""

from typing import Annotated

import typer

from lapse.cli.common import (
    AsJson,
    Cursor,
    Limit,
    actor,
    cli,
    confirm,
    json_option,
    print_page,
    with_database,
)
lazy from lapse.operations.json_output import to_json
lazy from lapse.operations.timers import cancel_timer, get_timer, list_timers
lazy from lapse.operations.timers import set_timer as store_timer

timer = typer.Typer(no_args_is_help=True, help="Show, set or cancel one timer.")
cli.add_typer(timer, name="timer")


@cli.command()
def timers(
    action: str | None = None,
    prefix: Annotated[str | None, typer.Option(help="The start of the key.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List waiting timers: soonest first, or with --prefix, by key."""
    page = with_database(lambda db: list_timers(db, action, prefix, cursor, limit))
    print_page("Timers", page, "action key at attempt", as_json)


@timer.command()
def show(action: str, key: str, as_json: AsJson = False) -> None:
    """Show a waiting timer."""
    found = with_database(lambda db: get_timer(db, action, key))
    payload = to_json(found.payload, indent=0)
    confirm(as_json, found, f"Due at {found.at.isoformat()}, with the payload {payload}.")


@timer.command("set")
def set_timer(
    action: str,
    key: str,
    at: Annotated[str, typer.Argument(help="Such as 2030-01-31T09:00:00+09:00.")],
    payload: Annotated[str, typer.Option(help="JSON.")] = "{}",
    as_json: AsJson = False,
) -> None:
    """Set a timer, or move it."""
    fields = {"at": at, "payload": json_option("--payload", payload)}
    found, is_new = with_database(lambda db: store_timer(db, action, key, fields, actor()))
    confirm(as_json, found, f"{'Set for' if is_new else 'Moved to'} {found.at.isoformat()}.")


@timer.command()
def cancel(action: str, key: str, as_json: AsJson = False) -> None:
    """Cancel a timer that has not been claimed yet."""
    with_database(lambda db: cancel_timer(db, action, key, actor()))
    confirm(as_json, {"cancelled": key}, f"Cancelled {key}.")
