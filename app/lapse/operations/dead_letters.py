"""Dead letters: listing them, replaying them under a mended definition, and discarding them."""

from datetime import datetime
from typing import NamedTuple

import asyncpg
from pydantic import BaseModel, Field

from lapse.operations import subscriptions
from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse.operations.paging import LAST_ID, Page, page_of
from lapse_producer.intake import postponed, timers
from lapse_producer.intake.dead_letters import quote
from lapse_producer.intake.memory import Instruction
from lapse_producer.intake.parsers import Outcome, Parser, parser_for
from lapse_producer.intake.refusal import Refused
from lapse_producer.intake.registry import Registry
from lapse_runtime.postgres.pool import Database, Session, local_settings
from lapse_runtime.store.dead_letters import KeptRecord, decode_record
from lapse_schemas import limits
from lapse_schemas.errors import Conflict, NotFound
from lapse_schemas.units import to_micros

SHOWN_BYTES = 2_000
AT_ONCE = 2_000
BYTES_AT_ONCE = 16 * 2**20

_SETTINGS = local_settings(lock_timeout="'5s'", idle_in_transaction_session_timeout="'60s'")
_SELECTED = """
lapse.refused_record letter WHERE ($1::bigint[] IS NULL OR letter.id = ANY ($1))
AND feed IN (SELECT id FROM lapse.feed WHERE $2::text IS NULL OR definition = $2)
AND letter.id <= $3"""
_DEFINITION = "(SELECT definition FROM lapse.feed WHERE id = feed) AS definition"
_NEXT = f"""
SELECT id, definition, record FROM (
    SELECT *, sum(length(record)) OVER (ORDER BY id) - length(record) AS bytes_before FROM (
        SELECT id, {_DEFINITION}, record FROM {_SELECTED} AND id > $4 AND id <= $5
        ORDER BY id LIMIT {AT_ONCE} FOR UPDATE OF letter
    ) oldest
) weighed WHERE bytes_before < {BYTES_AT_ONCE} ORDER BY id
"""


class Letter(BaseModel):
    id: int
    refused_at: datetime
    definition: str = Field(description="`commands`, or `subscription.NAME`.")
    reason: str
    detail: str
    topic: str
    partition: int
    offset: int
    published_at: datetime | None
    key: str | None
    value: str | None = Field(description=f"Its first {SHOWN_BYTES:,} bytes.")


class Selection(NamedTuple):
    """Dead letters by id, or by their subscription's name or `commands`. Neither means all."""

    ids: list[int] | None = None
    name: str | None = None
    up_to: int | None = None  # the newest id that the person saw


class Replayed(BaseModel):
    read: int = Field(0, description="Now a set or a cancel. A later event still overrules it.")
    passed_over: int = Field(0, description="Now matched by no condition.")
    refused: int = Field(0, description="Still dead letters, with their new cause.")


async def list_letters(
    db: Database, selection: Selection, before: int | None = None, limit: int = 50
) -> Page[Letter]:
    """Newest first."""
    rows = await db.fetch(
        f"""
        SELECT id, refused_at, {_DEFINITION}, reason, detail, record
        FROM {_SELECTED} AND id < $4 ORDER BY id DESC LIMIT $5""",
        *(*await _arguments(db, selection), before or LAST_ID, limit + 1),
    )
    return page_of(list(map(_letter, rows)), limit, lambda letter: str(letter.id))


def _letter(row: asyncpg.Record) -> Letter:
    record = decode_record(row["record"])
    return Letter(
        **{name: value for name, value in row.items() if name != "record"},
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        published_at=subscriptions.published_at(record),
        key=quote(record.key, limits.KEY_BYTES),
        value=quote(record.value, SHOWN_BYTES),
    )


async def _arguments(db: Database, selection: Selection) -> tuple[object, ...]:
    name = selection.name
    definition = str((await subscriptions.find(db, name))[0]) if name else None
    return selection.ids, definition, selection.up_to or LAST_ID


async def discard(db: Database, selection: Selection, actor: Actor) -> int:
    arguments = await _arguments(db, selection)
    async with db.transaction(timeout=120) as session:
        count = await session.execute(f"DELETE FROM {_SELECTED}", *arguments)
        await _log(session, actor, "discard", selection, count)
    return count


async def replay(db: Database, selection: Selection, actor: Actor) -> Replayed:
    """Read the records again, oldest first, as the definitions now say.

    It is one transaction, or an overdue timer could fire before its cancel had been replayed.
    """
    arguments = await _arguments(db, selection)
    registry = Registry(db.settings)
    definitions = await subscriptions.definitions(db)
    parsers = {str(ref): parser_for(each, registry) for ref, each in definitions.items()}
    newest = await db.fetchval("SELECT coalesce(max(id), 0) FROM lapse.refused_record")
    try:
        async with db.transaction(timeout=None) as session:
            await session.execute(_SETTINGS)
            replaying, after = _Replay(db, session, parsers), 0
            while rows := await session.fetch(_NEXT, *arguments, after, newest):
                await replaying.take(rows)
                after = rows[-1]["id"]
            result = replaying.result
            await _log(session, actor, "replay", selection, sum(result.model_dump().values()))
    except asyncpg.PostgresError as error:
        if timers.is_held_up(error):
            raise Conflict(
                "One of the timers is locked. Nothing was replayed; try again."
            ) from None
        raise
    return result


class _Replay:
    def __init__(self, db: Database, session: Session, parsers: dict[str, Parser]) -> None:
        self.result = Replayed()
        self._db = db
        self._session = session
        self._parsers = parsers
        self._streams: dict[tuple[str, str, int], int] = {}

    def _stream(self, id: int, definition: str, record: KeptRecord) -> int:
        """Not the partition's own, whose order would put the record after all that came since.

        Against another stream's events, timestamps decide.
        """
        return self._streams.setdefault((definition, record.topic, record.partition), -id)

    async def take(self, rows: list[asyncpg.Record]) -> None:
        session, outcomes = self._session, await self._parse(rows)
        taken = {id: each for id, each in outcomes.items() if isinstance(each, Instruction)}
        ids = list(taken)
        async with self._db.session(timeout=60) as other:  # where a failure aborts nothing
            unstorable = await timers.find_unstorable(other, list(taken.values()))
        for place, fault in unstorable.items():
            del taken[ids[place]]
            outcomes[ids[place]] = Refused("invalid", fault)
        now = to_micros(await session.fetchval("SELECT clock_timestamp()"))
        free = await postponed.keep_in_line(session, list(taken.values()))
        await timers.carry_out(session, free, now)

        refused = {id: each for id, each in outcomes.items() if isinstance(each, Refused)}
        await session.executemany(
            "UPDATE lapse.refused_record SET reason = $2, detail = $3 WHERE id = $1",
            [(id, each.reason, str(each)) for id, each in refused.items()],
        )
        settled = list(outcomes.keys() - refused.keys())
        await session.execute("DELETE FROM lapse.refused_record WHERE id = ANY ($1)", settled)
        self.result.read += len(taken)
        self.result.passed_over += len(settled) - len(taken)
        self.result.refused += len(refused)

    async def _parse(self, rows: list[asyncpg.Record]) -> dict[int, Outcome]:
        outcomes = {}
        for id, definition, encoded in rows:
            if not (parser := self._parsers.get(definition)):
                raise Conflict(f"[{definition}] has just changed, or cannot be read. Try again.")
            record = decode_record(encoded)
            [outcomes[id]] = await parser.parse_all([record], self._stream(id, definition, record))
        return outcomes


async def _log(session: Session, actor: Actor, verb: str, selection: Selection, count: int) -> None:
    if count:
        chosen = {name: value for name, value in selection._asdict().items() if value}
        change = verb, "dead-letters", chosen | {"count": count}, None
        await stored.log_changes(session, actor, [change])
    elif selection.ids:
        raise NotFound(f"There is no dead letter {', '.join(map(str, selection.ids[:10]))}.")
