"""How far each partition of events has been read. PostgreSQL says so, never a group's offsets.

A feed is one topic of one definition, and a stream is one partition of a feed.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.definitions import Ref

_FEEDS = """
SELECT coalesce(topic, $2), id, floor(extract(epoch FROM since) * 1000)::bigint
FROM lapse.feed WHERE definition = $1
"""
_PLACES = "SELECT partition, id, next_offset FROM lapse.stream WHERE feed = $1 AND topic_id = $2"
_BEGIN = """
INSERT INTO lapse.stream (feed, topic_id, partition, next_offset)
SELECT $1, $2, * FROM unnest($3::integer[], $4::bigint[]) ON CONFLICT DO NOTHING
"""
_ADVANCE = """
UPDATE lapse.stream SET next_offset = step.reached
FROM unnest($1::integer[], $2::bigint[], $3::bigint[]) AS step (id, start, reached)
WHERE stream.id = step.id AND next_offset = step.start
"""
_BEHIND = """
SELECT true FROM unnest($1::integer[], $2::bigint[]) AS written (id, reached)
LEFT JOIN lapse.stream USING (id) WHERE coalesce(next_offset, -1) < reached LIMIT 1
"""


class Feed(NamedTuple):
    id: int
    since: int | None  # where reading starts, in milliseconds; None for the beginning


class Place(NamedTuple):
    stream: int
    offset: int


class Step(NamedTuple):
    stream: int
    start: int
    reached: int


class Overtaken(Exception):
    """Another reader has moved a stream since we looked, as around a rebalance."""


async def feeds(db: Database, definition: Ref) -> dict[str, Feed]:
    rows = await db.fetch(_FEEDS, str(definition), db.settings.topic("commands"))
    return {topic: Feed(*feed) for topic, *feed in rows}


async def places(db: Database, feed: Feed, topic_id: UUID) -> dict[int, Place]:
    rows = await db.fetch(_PLACES, feed.id, topic_id)
    return {partition: Place(*place) for partition, *place in rows}


async def begin(db: Database, feed: Feed, topic_id: UUID, starts: Mapping[int, int]) -> None:
    """Give new partitions their first offsets, unless another reader just has."""
    await db.execute(_BEGIN, feed.id, topic_id, list(starts), list(starts.values()))


async def have_gone_back(db: Database, written: Mapping[int, int]) -> bool:
    """As after a fail-over to a standby that lacked the last commits."""
    return bool(await db.fetchval(_BEHIND, list(written), list(written.values())))


async def advance(session: Session, steps: Sequence[Step]) -> None:
    if await session.execute(_ADVANCE, *zip(*steps, strict=True)) < len(steps):
        raise Overtaken
