"""Reading and editing schedules, without a file."""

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
    print_json,
    print_page,
    print_table,
    with_database,
)
from lapse_schemas.errors import LapseError
lazy from lapse.operations.definitions import schedule_edits
lazy from lapse.operations.json_output import jsonable
lazy from lapse.operations.schedules import (
    StoredSchedule,
    get_schedule,
    list_schedules,
    named_schedules,
)
lazy from lapse_runtime.postgres.pool import Database

schedule = typer.Typer(no_args_is_help=True, help="Show, set or delete one schedule.")
cli.add_typer(schedule, name="schedule")

Revision = Annotated[
    int | None, typer.Option(min=0, help="Refuse if it has changed since this revision.")
]


@cli.command()
def schedules(
    search: Annotated[str | None, typer.Argument(help="Part of a name or description.")] = None,
    group: str | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List schedules, with their next and last run."""
    page = with_database(lambda db: list_schedules(db, search, group, cursor, limit))
    columns = "name group reading action enabled next_at last_at last_outcome"
    print_page("Schedules", page, columns, as_json)


@schedule.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show every field of a schedule."""
    found = with_database(lambda db: get_schedule(db, name))
    if as_json:
        return print_json(found)
    return print_table(found.name, ["field", "value"], jsonable(found).items())


@schedule.command("set")
def set_fields(
    name: str,
    assignments: Annotated[
        list[str], typer.Argument(metavar="FIELD=VALUE...", help="No value means the default.")
    ],
    revision: Revision = None,
    as_json: AsJson = False,
) -> None:
    """Change some fields of a schedule, or create it."""
    fields = dict(map(_assignment, assignments))

    async def store(db: Database) -> StoredSchedule:
        if await named_schedules(db, [name]):
            await schedule_edits.patch_schedule(db, name, fields, actor(), revision)
        else:
            given = {field: value for field, value in fields.items() if value is not None}
            await schedule_edits.put_schedule(db, name, given, actor(), revision or 0)
        return await get_schedule(db, name)

    stored = with_database(store)
    confirm(as_json, stored, f"schedule.{stored.name}: {stored.reading}.")


@schedule.command()
def delete(name: str, revision: Revision = None, as_json: AsJson = False) -> None:
    """Delete a schedule. Applying the same file again does not bring it back."""
    with_database(lambda db: schedule_edits.delete_schedule(db, name, actor(), revision))
    confirm(as_json, {"deleted": name}, f"Deleted {name}.")


def _assignment(written: str) -> tuple[str, object]:
    field, equals, value = written.partition("=")
    if not equals:
        raise LapseError(f"{written!r:.60} has no value. Write FIELD=VALUE, such as every=5m.")
    field = field.strip().lower().replace("-", "_")
    is_json = field == "payload" or (field == "cron" and value.startswith("["))
    return field, json_option(field, value) if value and is_json else value or None
