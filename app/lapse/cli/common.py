"""What the commands share: the database, the actor, and printing."""

import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from importlib.metadata import version
from typing import Annotated, Any
lazy import asyncio

import typer
lazy import asyncpg
lazy import msgspec
lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from lapse_schemas.errors import LapseError, Unavailable
lazy from lapse.operations.definitions.stored import Actor
lazy from lapse.operations.json_output import to_json
lazy from lapse.operations.paging import Page
lazy from lapse_runtime.postgres import errors
lazy from lapse_runtime.postgres.migrate import require_schema
lazy from lapse_runtime.postgres.pool import Database
lazy from lapse_schemas import payloads
lazy from lapse_schemas.settings import Settings

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, max=10_000)]
Cursor = Annotated[str | None, typer.Option(help="From the page before.")]
IdCursor = Annotated[int | None, typer.Option(min=1, max=2**63 - 1, help="From the page before.")]

cli = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"lapse {version('lapse')}")
        raise typer.Exit


@cli.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Lapse makes things happen at their deadline, once, however many copies of it run.

    Settings come from LAPSE_* environment variables, starting with LAPSE_DATABASE_URL.
    """


def with_database[Result](
    operation: Callable[[Database], Awaitable[Result]], *, migrated: bool = True
) -> Result:
    async def run() -> Result:
        async with Database(Settings.load()) as db:
            if migrated:
                await require_schema(db)
            return await operation(db)

    try:
        return asyncio.run(run())
    except Exception as error:
        if errors.is_outage(error):
            problem = errors.error_text(error).rstrip(".")
            raise Unavailable(
                f"Cannot use PostgreSQL: {problem}. Check LAPSE_DATABASE_URL, and that it is up."
            ) from error
        if isinstance(error, asyncpg.PostgresError):
            raise LapseError(f"PostgreSQL refused: {errors.error_text(error)}") from error
        raise


def actor(via: str = "cli") -> Actor:
    return Actor(os.environ.get("USER") or os.environ.get("LOGNAME") or f"uid {os.getuid()}", via)


def json_option(name: str, text: str) -> object:
    try:
        return payloads.decode(text)
    except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError) as error:
        raise LapseError(f"{name} is not JSON. {error}") from None


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(text: str = "", colour: str | None = None) -> None:
    typer.secho(printable(text), fg=colour)


def complain(text: str) -> None:
    typer.secho(printable(text), fg="red", err=True)


def print_json(value: object) -> None:
    print(to_json(value, indent=2))


def confirm(as_json: bool, result: object, sentence: str) -> None:
    if as_json:
        print_json(result)
    else:
        say(sentence)


def print_page(title: str, page: Page[Any], columns: str, as_json: bool) -> None:
    """`columns` names the items' attributes, with spaces between."""
    if as_json:
        return print_json(page)
    names = columns.split()
    headings = [name.removesuffix("_at").replace("_", " ") for name in names]
    print_table(title, headings, ([getattr(item, name) for name in names] for item in page.items))
    if page.next_cursor:
        return say(f"For more, add --cursor {page.next_cursor}")
    return None if page.items else say(f"There are no {title.lower()}.")


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, header_style="dim")
    for row in rows:
        table.add_row(*(Text(printable(_cell(value))) for value in row))
    if table.row_count:
        console = Console(width=None if sys.stdout.isatty() else 10_000)
        console.print(Text(title, style="bold"), table, "")


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S %Z}"
    if isinstance(value, dict | list):
        return to_json(value, indent=0)
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else str(value)
