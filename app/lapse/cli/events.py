"""Subscriptions and their dead letters."""

import logging
import os
from pathlib import Path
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
    print_page,
    say,
    with_database,
)
from lapse_schemas.errors import Invalid, LapseError
lazy from lapse.cli.definitions import _read
lazy from lapse.operations import dead_letters as letters
lazy from lapse.operations import subscriptions as subscribing
lazy from lapse.operations.dead_letters import Selection, list_letters
lazy from lapse.operations.paging import whole
lazy from lapse.operations.subscriptions import Trial, list_subscriptions
lazy from lapse_runtime.postgres.pool import Database
lazy from lapse_schemas.definitions.file import read_definitions

_NAME = "A subscription, or `commands`."
Name = Annotated[str, typer.Argument(help=_NAME)]
AnyName = Annotated[str | None, typer.Argument(help=_NAME)]
Ids = Annotated[list[int] | None, typer.Option("--id", min=1, max=2**63 - 1, help="Only this one.")]
All = Annotated[bool, typer.Option("--all", help="Those of every definition.")]
_COLOURS = {"set": "green", "cancel": "yellow", "dead letter": "red"}

dead_letter = typer.Typer(no_args_is_help=True, help="Replay or discard dead letters.")
cli.add_typer(dead_letter, name="dead-letter")


@cli.command()
def subscriptions(as_json: AsJson = False) -> None:
    """Show how far each subscription has read, and what came of its records."""
    columns = "definition paused read_until records matched dead_letters lost"
    print_page("Subscriptions", whole(with_database(list_subscriptions)), columns, as_json)


@cli.command("try")
def try_out(
    name: Name,
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", help="Take the definition from here, before it is applied."),
    ] = None,
    last: Annotated[int, typer.Option(min=1, max=200, help="How many records.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show what a subscription would do with its topics' latest records. Changes nothing."""

    async def run(db: Database) -> list[Trial]:
        if not files:
            _, reading = await subscribing.find(db, name)
        elif (file := read_definitions(_read(files), os.environ)).mistakes:
            raise Invalid(*file.mistakes)
        else:
            _, reading = subscribing.choose(subscribing.among(file.definitions), name)
        return await subscribing.try_out(db.settings, reading, last)

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # our own error says it better
    trials = with_database(run, migrated=not files)
    if as_json:
        return print_json(whole(trials))
    for trial in trials:
        due = f"for {trial.due_at.isoformat(sep=' ')}" if trial.due_at else None
        words = filter(None, [trial.key, due, trial.payload and trial.payload[:200], trial.detail])
        place = f"{trial.topic}/{trial.partition}@{trial.offset}"
        say(f"{place}  {trial.outcome}  {' '.join(words)}".rstrip(), _COLOURS.get(trial.outcome))
        say(f"    {' '.join((trial.value or '(no value)').split())[:300]}")
    return None if trials else say("Its topics have no records.")


@cli.command()
def acknowledge(name: Name, as_json: AsJson = False) -> None:
    """Stop reporting that a subscription has lost records, or that it matches none."""
    definition = with_database(lambda db: subscribing.acknowledge(db, name, actor()))
    confirm(as_json, {"acknowledged": definition}, f"Acknowledged {definition}.")


@cli.command()
def dead_letters(
    name: AnyName = None, limit: Limit = 50, cursor: IdCursor = None, as_json: AsJson = False
) -> None:
    """List the records that could not be used, newest first. --json has their values."""
    page = with_database(lambda db: list_letters(db, Selection(name=name), cursor, limit))
    columns = "id refused_at definition topic partition offset reason detail"
    print_page("Dead letters", page, columns, as_json)


@dead_letter.command()
def replay(
    name: AnyName = None, ids: Ids = None, all: All = False, as_json: AsJson = False
) -> None:
    """Read dead letters again, as their definitions now say."""
    selection = _selection(name, ids, all)
    result = with_database(lambda db: letters.replay(db, selection, actor()))
    counts = f"Read {result.read:,}, passed over {result.passed_over:,}"
    confirm(as_json, result, f"{counts}, and refused {result.refused:,} again.")


@dead_letter.command()
def discard(
    name: AnyName = None, ids: Ids = None, all: All = False, as_json: AsJson = False
) -> None:
    """Forget dead letters. Their copies on the dead-letter topic stay."""
    selection = _selection(name, ids, all)
    count = with_database(lambda db: letters.discard(db, selection, actor()))
    confirm(as_json, {"discarded": count}, f"Discarded {count:,}.")


def _selection(name: str | None, ids: list[int] | None, all: bool) -> Selection:
    if not (name or ids or all):
        raise LapseError("Say which: a subscription's name, `commands`, --id or --all.")
    return Selection(ids or None, name)
