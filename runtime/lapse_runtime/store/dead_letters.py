"""Dead letters: each is kept until Kafka has it, and its record until it is replayed."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.messages import DeadLetter, Record

KEPT_BYTES = 2**30
MOST_COUNTED = 10_000

_KEEP = """
INSERT INTO lapse.refused_record (feed, reason, detail, record)
SELECT (SELECT feed FROM lapse.stream WHERE id = stream_id), reason, detail, record
FROM unnest($1::integer[], $2::text[], $3::text[], $4::bytea[])
     AS given (stream_id, reason, detail, record)
"""
_COUNTS = f"""
SELECT definition, sum(count)::integer, min(counted.since),
       (SELECT detail FROM lapse.refused_record WHERE id = max(newest))
FROM lapse.feed, LATERAL (
    SELECT count(*), min(refused_at) AS since, max(id) AS newest FROM (
        SELECT id, refused_at FROM lapse.refused_record WHERE feed = feed.id
        ORDER BY id DESC LIMIT {MOST_COUNTED}
    ) latest
) counted WHERE count > 0 GROUP BY definition ORDER BY definition
"""
_PRUNE_OLD = """
DELETE FROM lapse.refused_record WHERE refused_at < now() - $1::interval
AND id = ANY (ARRAY(SELECT id FROM lapse.refused_record ORDER BY id LIMIT 2000))
"""
_PRUNE_EXCESS = """
DELETE FROM lapse.refused_record
WHERE pg_total_relation_size('lapse.refused_record') > $1 AND id <= (
    SELECT id FROM (
        SELECT id, sum(length(record) + length(detail) + 100) OVER (ORDER BY id DESC) AS bytes
        FROM lapse.refused_record
    ) newest_first WHERE bytes > $1 LIMIT 1
)"""


class KeptRecord(msgspec.Struct, array_like=True):
    """A `Record` as it is stored, so the fields' order is a format."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


class Refusal(NamedTuple):
    stream: int
    record: Record
    letter: DeadLetter


class Count(NamedTuple):
    definition: str
    letters: int  # counted up to MOST_COUNTED for each topic
    since: datetime
    last_detail: str


decode_record = msgspec.msgpack.Decoder(KeptRecord).decode


def _encode_record(record: Record) -> bytes:
    return msgspec.msgpack.encode([getattr(record, name) for name in KeptRecord.__struct_fields__])


async def add(session: Session, refusals: Sequence[Refusal]) -> None:
    if not refusals:
        return
    messages = [msgspec.json.encode(each.letter) for each in refusals]
    await session.execute(
        "INSERT INTO lapse.dead_letter (message) SELECT unnest($1::bytea[])", messages
    )
    rows = (
        (stream, letter.reason, letter.detail, _encode_record(record))
        for stream, record, letter in refusals
    )
    await session.execute(_KEEP, *zip(*rows, strict=True))


async def unsent(db: Database, most: int) -> dict[int, bytes]:
    rows = await db.fetch("SELECT id, message FROM lapse.dead_letter ORDER BY id LIMIT $1", most)
    return {row[0]: row[1] for row in rows}


async def note_sent(db: Database, ids: Sequence[int]) -> None:
    await db.execute("DELETE FROM lapse.dead_letter WHERE id = ANY ($1)", ids)


async def counts(db: Database) -> list[Count]:
    return [Count(*row) for row in await db.fetch(_COUNTS)]


async def prune(db: Database, older_than: timedelta) -> None:
    """Drop the records that are too old, and the oldest of those beyond KEPT_BYTES."""
    while await db.execute(_PRUNE_OLD, older_than):
        pass
    async with db.session(timeout=120) as session:
        await session.execute(_PRUNE_EXCESS, KEPT_BYTES)
