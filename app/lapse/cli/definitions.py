"""Checking and applying definitions, and reading cron expressions."""

import codecs
import os
import textwrap
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from lapse.cli.common import AsJson, actor, cli, confirm, print_json, say, with_database
from lapse_schemas import cron, limits, payloads
from lapse_schemas.errors import Invalid, LapseError, did_you_mean
lazy from lapse.operations.definitions import apply as applying
lazy from lapse.operations.definitions import owners
lazy from lapse.operations.definitions.apply import Applied
lazy from lapse.operations.definitions.backlog import Due
lazy from lapse.operations.definitions.removal import removal_script
lazy from lapse_runtime.postgres.pool import Database
lazy from lapse_schemas.definitions.file import read_definitions
lazy from lapse_worker.handlers.loading import load_app

DefinitionFiles = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="TOML files. Later ones override earlier ones."),
]
_MARKS = {
    "create": ("+", "green"),
    "edit": ("~", "yellow"),
    "delete": ("-", "red"),
    "unchanged": ("=", None),
}


@cli.command()
def apply(
    files: DefinitionFiles,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the SQL and what is overdue; store nothing.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete the owner's definitions that the files lack.")
    ] = False,
    create_indexes: Annotated[
        bool, typer.Option("--create-indexes", help="Create missing indexes, concurrently.")
    ] = False,
    prefer: Annotated[
        Literal["file", "console"] | None,
        typer.Option(help="Which side wins where both have changed a field."),
    ] = None,
    accept_backlog: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Let this expiry's edit fire many rows at once."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check definitions against the database, show the difference, and store all or nothing."""
    contents = _read(files)
    options = applying.Options(dry_run, prune, create_indexes, prefer, accept_backlog or ())

    async def run(db: Database) -> list[Applied]:
        app = load_app(db.settings.app)
        handlers, vetoes = app.announced(), app.vetoes()
        try:
            return await applying.apply(
                db, contents, actor("apply"), options, handlers, _announce, vetoes
            )
        except Invalid as error:
            raise LapseError(f"{error}\n\nNothing in {', '.join(contents)} was applied.") from None

    report = with_database(run)
    if as_json:
        return print_json(report)
    for applied in report:
        _print_applied(applied, dry_run)
    changes = sum(applied.outcome != "unchanged" for applied in report)
    verb = "would change (dry run)" if dry_run else "changed"
    return say(f"{changes:,} of {len(report):,} definitions {verb}.")


@cli.command()
def check(files: DefinitionFiles, as_json: AsJson = False) -> None:
    """Check all that can be checked without a database, as in CI."""
    file = read_definitions(_read(files), os.environ)
    if file.mistakes:
        raise Invalid(*file.mistakes)
    known = {ref.name for ref in file.definitions if ref.kind == "action"}
    known.update(load_app(os.environ.get("LAPSE_APP")).handlers)
    notes = [
        f"[{ref}] {field}: {action!r} is not defined here, so `apply` will look for it in the "
        f"database.{did_you_mean(action, known)}"
        for ref, definition in file.definitions.items()
        for field, action in definition.actions()
        if action not in known
    ]
    result = {"definitions": list(map(str, file.definitions)), "notes": notes}
    verdict = f"No mistakes in {len(file.definitions):,} definitions."
    confirm(as_json, result, "\n".join([*notes, verdict]))


@cli.command()
def transfer(
    to: Annotated[str, typer.Option(help='The new owner, or "" for none.')],
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    all_of: Annotated[str | None, typer.Option("--from", help="All that this owner has.")] = None,
    as_json: AsJson = False,
) -> None:
    """Hand definitions over to another owner, whose files may then change and prune them."""
    if bool(names) == bool(all_of):
        raise LapseError("Give either the names of definitions, or --from.")
    refs = with_database(lambda db: owners.transfer(db, names or [], to, actor(), all_of=all_of))
    moved = list(map(str, refs))
    confirm(as_json, {"transferred": moved}, f"Handed {', '.join(moved)} to {to or 'nobody'}.")


@cli.command()
def uninstall() -> None:
    """Print the SQL that removes Lapse from the database, with its indexes. Changes nothing."""
    print(with_database(removal_script, migrated=False))


def _read(files: list[Path]) -> dict[str, bytes]:
    contents = {}
    for file in files:
        try:
            with file.open("rb") as opened:
                content = contents[str(file)] = opened.read(limits.FILE_BYTES + 1)
        except OSError as error:
            raise LapseError(f"Cannot read {file}: {error.strerror}.") from None
        # More often a failed template than a wish to prune everything.
        if not content.removeprefix(codecs.BOM_UTF8).strip():
            raise LapseError(f"{file} is empty. If that is meant, put a comment in it.")
    return contents


def _announce(statement: str) -> None:
    typer.echo(f"Running {statement}", err=True)


def _print_applied(applied: Applied, dry_run: bool) -> None:
    sql = applied.sql if dry_run else None
    if applied.outcome == "unchanged" and not (sql or applied.notes or applied.overdue):
        return
    mark, colour = _MARKS[applied.outcome]
    say(f"{mark} {applied.definition}", colour)
    details = []
    for field, sides in applied.changed.items() if applied.outcome != "delete" else ():
        before, after = (
            msgspec.json.format(payloads.encode(side), indent=0).decode() for side in sides
        )
        details.append(f"{field} = {after}" + (f"  (was {before})" if sides[0] is not None else ""))
    if sql:
        details.append(f"SQL:\n{textwrap.indent(sql, '    ')}")
    if applied.overdue is not None:
        details.append(f"Overdue now: {Due(applied.overdue, applied.overdue_keys)}")
    details += (f"By cascade it also {effect}." for effect in applied.cascades)
    if details := details + applied.notes:
        say(textwrap.indent("\n".join(details), "    "))


@cli.command("next")
def next_firings(
    expression: Annotated[str, typer.Argument(metavar="CRON", help="In quotes.")],
    zone: Annotated[str | None, typer.Option(help="Such as Asia/Seoul. Default: UTC.")] = None,
    dialect: Annotated[cron.Dialect | None, typer.Option(case_sensitive=False)] = None,
    count: Annotated[int, typer.Option(min=1, max=10_000)] = 5,
    after: Annotated[str | None, typer.Option(help="A time with its offset. Default: now.")] = None,
    name: Annotated[str | None, typer.Option(help="The schedule's, for Jenkins's H.")] = None,
    as_json: AsJson = False,
) -> None:
    """Read a cron expression out in English, and list its coming firings."""
    try:
        start = datetime.fromisoformat(after) if after else datetime.now(UTC)
        parsed = cron.parse(expression, dialect, name)
        reading, zone = parsed.describe(), cron.zone_of([parsed], zone)
        firings = cron.next_firings(expression, zone, start, count, dialect, name)
    except ValueError as error:
        raise LapseError(str(error)) from None
    if not firings:
        raise LapseError(f"{reading}: this can never fire. There is no such date to come.")
    if as_json:
        return print_json({"reading": reading, "zone": zone, "next": firings})
    say(f"{reading} ({zone})")
    return say("\n".join(f"  {firing:%a} {firing.isoformat(sep=' ')}" for firing in firings))
