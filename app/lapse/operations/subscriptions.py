"""Subscriptions and `[commands]`: how their reading goes, and trying one on real records."""

from datetime import datetime
from typing import Literal

from aiokafka.errors import KafkaError
from pydantic import BaseModel, Field

from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse_producer.intake import records
from lapse_producer.intake.dead_letters import quote
from lapse_producer.intake.memory import Instruction
from lapse_producer.intake.parsers import Outcome, parser_for
from lapse_producer.intake.refusal import Refused
from lapse_producer.intake.registry import Registry, SchemaNeeded
from lapse_runtime.kafka.latest import latest_records
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import dead_letters, streams
from lapse_runtime.store.catalog import Catalog
from lapse_schemas.definitions import Commands, Definition, Ref, Subscription
from lapse_schemas.errors import NotFound, Unavailable, did_you_mean
from lapse_schemas.messages import Record
from lapse_schemas.settings import Settings
from lapse_schemas.units import from_micros

SHOWN_BYTES = 2_000
_LAST_STAMP = 253_370_764_800_000  # the year 9999

Reading = Commands | Subscription


class Report(BaseModel):
    definition: str = Field(description="`commands`, or `subscription.NAME`.")
    topics: list[str]
    paused: bool
    read_until: datetime | None = Field(description="All that was published by then is read.")
    records: int = Field(description="Read since its conditions were last edited.")
    matched: int = Field(description="Of those, the sets, cancels and dead letters.")
    dead_letters: int = Field(description="Counted up to 10,000 for each topic.")
    lost: int = Field(description="Removed by Kafka before they were read; not acknowledged.")


class Trial(BaseModel):
    """What one record would do, if its timer had heard of no other."""

    topic: str
    partition: int
    offset: int
    published_at: datetime | None
    outcome: Literal["set", "cancel", "passed over", "dead letter"]
    key: str | None = None
    due_at: datetime | None = None
    payload: str | None = Field(None, description="As JSON text.")
    detail: str | None = None
    value: str | None = Field(description=f"The first {SHOWN_BYTES:,} bytes, as JSON if it can be.")


def published_at(record: Record) -> datetime | None:
    return from_micros(record.timestamp * 1000) if 0 < record.timestamp < _LAST_STAMP else None


def among(found: dict[Ref, Definition]) -> dict[Ref, Reading]:
    """Commands are read even where nothing defines them."""
    readings = {ref: each for ref, each in found.items() if isinstance(each, Reading)}
    return {Ref("commands"): Commands(), **readings}


async def definitions(db: Database) -> dict[Ref, Reading]:
    async with db.session() as session:
        return among((await Catalog.load(session)).definitions)


def choose(known: dict[Ref, Reading], name: str) -> tuple[Ref, Reading]:
    by_name = {ref.name: ref for ref in known if ref.name} | {str(ref): ref for ref in known}
    if not (ref := by_name.get(name.strip())):
        raise NotFound(f"There is no subscription {name!r:.120}.{did_you_mean(name, by_name)}")
    return ref, known[ref]


async def find(db: Database, name: str) -> tuple[Ref, Reading]:
    return choose(await definitions(db), name)


def _topics(settings: Settings, reading: Reading) -> list[str]:
    return reading.topics if isinstance(reading, Subscription) else [settings.topic("commands")]


async def list_subscriptions(db: Database) -> list[Report]:
    tallies = {each.definition: each for each in await streams.tallies(db)}
    letters = {each.definition: each.letters for each in await dead_letters.counts(db)}
    rows = await db.fetch("SELECT definition, min(read_until) FROM lapse.awaited_feed GROUP BY 1")
    read_until = {row[0]: row[1] for row in rows}
    return [
        Report(
            definition=str(ref),
            topics=_topics(db.settings, reading),
            paused=isinstance(reading, Subscription) and not reading.enabled,
            read_until=read_until.get(str(ref)),
            records=tally.records,
            matched=tally.matched,
            dead_letters=letters.get(str(ref), 0),
            lost=tally.lost,
        )
        for ref, reading in sorted((await definitions(db)).items())
        if (tally := tallies.get(str(ref)))
    ]


async def acknowledge(db: Database, name: str, actor: Actor) -> str:
    """Stop reporting the records lost so far, and until the next edit, that nothing matches."""
    definition = str((await find(db, name))[0])
    async with db.transaction() as session:
        await session.execute(
            """
            WITH feeds AS (
                UPDATE lapse.feed SET may_match_nothing = true WHERE definition = $1 RETURNING id
            )
            UPDATE lapse.stream SET lost = 0, lost_at = NULL
            WHERE feed IN (TABLE feeds) AND lost > 0
            """,
            definition,
        )
        await stored.log_changes(session, actor, [("acknowledge", definition, None, None)])
    return definition


async def try_out(settings: Settings, reading: Reading, most: int) -> list[Trial]:
    """Oldest first. It changes nothing, and joins no consumer group."""
    registry = Registry(settings)
    parser = parser_for(reading, registry)
    try:
        latest = await latest_records(settings, _topics(settings, reading), most)
    except (KafkaError, OSError) as error:
        problem = errors.error_text(error)
        raise Unavailable(f"Cannot use Kafka: {problem}. Check LAPSE_KAFKA_BROKERS.") from error
    outcomes = await parser.parse_all(latest, stream=0)
    return [_trial(*each, registry) for each in zip(latest, outcomes, strict=True)]


def _trial(record: Record, outcome: Outcome, registry: Registry) -> Trial:
    try:
        value = None if record.value is None else records.content(record, registry)
    except Refused, SchemaNeeded, RecursionError:
        value = record.value
    trial = Trial(
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        published_at=published_at(record),
        outcome="passed over",
        value=quote(value, SHOWN_BYTES),
    )
    if isinstance(outcome, Instruction):
        trial.outcome, trial.key, trial.payload = "cancel", outcome.key, outcome.payload
        if outcome.at is not None:
            trial.outcome, trial.due_at = "set", from_micros(min(outcome.at, _LAST_STAMP * 1000))
    elif outcome:
        trial.outcome, trial.detail = "dead letter", str(outcome)
    return trial
