"""Subscriptions and their dead letters."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from lapse.operations.dead_letters import Selection
    from lapse.operations.subscriptions import Trial
    from lapse_runtime.postgres.pool import Database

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
    from lapse.operations.paging import whole
    from lapse.operations.subscriptions import list_subscriptions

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
    import logging

    from lapse.cli.definitions import _read
    from lapse.operations import subscriptions
    from lapse.operations.paging import whole
    from lapse_schemas.definitions.file import read_definitions

    async def run(db: "Database") -> list["Trial"]:
        if not files:
            _, reading = await subscriptions.find(db, name)
        elif (file := read_definitions(_read(files), os.environ)).mistakes:
            raise Invalid(*file.mistakes)
        else:
            _, reading = subscriptions.choose(subscriptions.among(file.definitions), name)
        return await subscriptions.try_out(db.settings, reading, last)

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
    from lapse.operations import subscriptions

    definition = with_database(lambda db: subscriptions.acknowledge(db, name, actor()))
    confirm(as_json, {"acknowledged": definition}, f"Acknowledged {definition}.")


@cli.command()
def dead_letters(
    name: AnyName = None, limit: Limit = 50, cursor: IdCursor = None, as_json: AsJson = False
) -> None:
    """List the records that could not be used, newest first. --json has their values."""
    from lapse.operations.dead_letters import Selection, list_letters

    page = with_database(lambda db: list_letters(db, Selection(name=name), cursor, limit))
    columns = "id refused_at definition topic partition offset reason detail"
    print_page("Dead letters", page, columns, as_json)


@dead_letter.command()
def replay(
    name: AnyName = None, ids: Ids = None, all: All = False, as_json: AsJson = False
) -> None:
    """Read dead letters again, as their definitions now say."""
    from lapse.operations import dead_letters

    selection = _selection(name, ids, all)
    result = with_database(lambda db: dead_letters.replay(db, selection, actor()))
    counts = f"Read {result.read:,}, passed over {result.passed_over:,}"
    confirm(as_json, result, f"{counts}, and refused {result.refused:,} again.")


@dead_letter.command()
def discard(
    name: AnyName = None, ids: Ids = None, all: All = False, as_json: AsJson = False
) -> None:
    """Forget dead letters. Their copies on the dead-letter topic stay."""
    from lapse.operations import dead_letters

    selection = _selection(name, ids, all)
    count = with_database(lambda db: dead_letters.discard(db, selection, actor()))
    confirm(as_json, {"discarded": count}, f"Discarded {count:,}.")


def _selection(name: str | None, ids: list[int] | None, all: bool) -> "Selection":
    from lapse.operations.dead_letters import Selection

    if not (name or ids or all):
        raise LapseError("Say which: a subscription's name, `commands`, --id or --all.")
    return Selection(ids or None, name)
