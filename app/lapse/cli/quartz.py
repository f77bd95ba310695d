"""Importing another scheduler's jobs."""

import re
import sys
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer
lazy import asyncpg
lazy from pydantic import SecretStr, ValidationError

from lapse.cli.common import cli, complain, printable
from lapse_schemas.errors import Invalid, LapseError, Unavailable
lazy from lapse.operations.quartz import tables
lazy from lapse.operations.quartz.tables import Scheduler
lazy from lapse_runtime.postgres import errors
lazy from lapse_runtime.postgres.pool import Database
lazy from lapse_schemas.settings import Settings, variable
lazy from lapse_schemas.validation import describe
lazy from lapse_schemas.zones import parse_zone

importing = typer.Typer(no_args_is_help=True, help="Read another scheduler's jobs.")
cli.add_typer(importing, name="import")


@importing.command()
def quartz(
    url: Annotated[str, typer.Argument(help="Quartz's PostgreSQL database. A JDBC URL will do.")],
    timers: Annotated[
        Path | None, typer.Option(help="Write the SQL for one-off timers here, not as a comment.")
    ] = None,
    prefix: Annotated[str, typer.Option(help="Of the tables, with any schema.")] = "QRTZ_",
    scheduler: Annotated[str | None, typer.Option(help="If the tables hold several.")] = None,
    zone: Annotated[
        list[str] | None, typer.Option(help="Renames a zone, as in GMT+09:00=Asia/Seoul.")
    ] = None,
) -> None:
    """Print Quartz's jobs as definitions, and list what cannot be carried over. Changes nothing."""
    try:
        from lapse.operations.quartz import output
        from lapse.operations.quartz.conversion import Conversion
    except ModuleNotFoundError as error:
        raise LapseError(
            f"This needs {error.name}. In Lapse's folder, run: pip install '.[quartz]'"
        ) from None

    zones = dict(map(_renamed_zone, zone or []))
    settings = _settings(url)
    stored = _read(settings, prefix, scheduler)
    conversion = Conversion(stored, zones)
    text, sql = output.definitions(conversion), output.timers_sql(conversion, settings.namespace)
    if timers:
        try:
            timers.write_text(sql, encoding="utf-8")
        except OSError as error:
            raise LapseError(f"Cannot write {timers}: {error.strerror}.") from None
    elif conversion.timers:
        text += "\n" + "".join(f"# {line}\n" for line in sql.splitlines())
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    for line in output.report(conversion):
        typer.echo(printable(line), err=True)
    if conversion.timers and not timers:
        complain("The timers' SQL is only a comment. To run it, add --timers timers.sql.")
    if stored.is_active:
        complain(
            "Quartz is running, or was just now. Once every copy has stopped, import again: "
            "with this output, jobs could run twice."
        )


def _renamed_zone(option: str) -> tuple[str, str]:
    old, equals, new = option.partition("=")
    if not equals:
        raise LapseError("--zone takes Quartz's name and the new one: GMT+09:00=Asia/Seoul.")
    try:
        return old.strip(), parse_zone(new).key
    except ValueError as error:
        raise LapseError(f"--zone: {error}.") from None


def _settings(url: str) -> Settings:
    url = re.sub(r"(?<=[?&])currentSchema=", "search_path=", url)
    try:  # Lapse's own password must not be sent to another server
        return Settings(database_url=SecretStr(url), database_password=None)
    except ValidationError as error:
        field, problem = next(iter(describe(error, Settings)))
        subject = "The URL" if field == "database_url" else variable(field)
        raise LapseError(f"{subject} {problem}") from None


def _read(settings: Settings, prefix: str, scheduler: str | None) -> Scheduler:
    async def read() -> Scheduler:
        async with Database(settings) as db:
            return await tables.read(db, prefix, scheduler)

    try:
        return asyncio.run(read())
    except Invalid as error:
        raise LapseError(f"The URL {error.mistakes[0].message}") from None
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        problem = errors.error_text(error).rstrip(".")
        raise Unavailable(f"Cannot read Quartz's database: {problem}.") from None
