"""How far each partition of events has been read. PostgreSQL says so, never a group's offsets.

A feed is one topic of one definition, and a stream is one partition of a feed.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.definitions import Ref

_NO_ID = UUID(int=0)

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
UPDATE lapse.stream SET next_offset = step.reached, records = stream.records + step.records,
                        matched = stream.matched + step.matched
FROM unnest($1::integer[], $2::bigint[], $3::bigint[], $4::integer[], $5::integer[])
     AS step (id, start, reached, records, matched)
WHERE stream.id = step.id AND next_offset = step.start
"""
_SKIP = """
UPDATE lapse.stream SET next_offset = $3, lost = lost + greatest(0, $3 - next_offset),
                        lost_at = coalesce(lost_at, CASE WHEN $3 > next_offset THEN now() END)
WHERE id = $1 AND next_offset = $2
"""
_TALLIES = """
SELECT definition, coalesce(sum(records), 0)::bigint, coalesce(sum(matched), 0)::bigint,
       coalesce(sum(lost), 0)::bigint, min(lost_at), bool_or(may_match_nothing)
FROM lapse.feed LEFT JOIN lapse.stream ON stream.feed = feed.id GROUP BY 1 ORDER BY 1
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
    records: int
    matched: int  # of the records, those that were not passed over


class Tally(NamedTuple):
    """A definition's records since its conditions were last edited, and its unacknowledged loss."""

    definition: str
    records: int
    matched: int
    lost: int
    lost_at: datetime | None
    may_match_nothing: bool


class Overtaken(Exception):
    """Another reader has moved a stream since we looked, as around a rebalance."""


async def feeds(db: Database, definition: Ref) -> dict[str, Feed]:
    rows = await db.fetch(_FEEDS, str(definition), db.settings.topic("commands"))
    return {topic: Feed(*feed) for topic, *feed in rows}


async def identify(db: Database, feed: Feed, topic_id: UUID | None) -> UUID:
    """The id that a topic's streams have. A broker may lack ids, and gain them in an upgrade."""
    if topic_id:
        adopt = "UPDATE lapse.stream SET topic_id = $2 WHERE feed = $1 AND topic_id = $3"
        await db.execute(adopt, feed.id, topic_id, _NO_ID)
        return topic_id
    latest = "SELECT topic_id FROM lapse.stream WHERE feed = $1 ORDER BY id DESC LIMIT 1"
    return await db.fetchval(latest, feed.id) or _NO_ID


async def places(db: Database, feed: Feed, topic_id: UUID) -> dict[int, Place]:
    rows = await db.fetch(_PLACES, feed.id, topic_id)
    return {partition: Place(*place) for partition, *place in rows}


async def begin(db: Database, feed: Feed, topic_id: UUID, starts: Mapping[int, int]) -> None:
    """Give new partitions their first offsets, unless another reader just has."""
    await db.execute(_BEGIN, feed.id, topic_id, list(starts), list(starts.values()))


async def have_gone_back(db: Database, written: Mapping[int, int]) -> bool:
    """As after a fail-over to a standby that lacked the last commits."""
    return bool(await db.fetchval(_BEHIND, list(written), list(written.values())))


async def skip(db: Database, place: Place, offset: int) -> bool:
    """Go on from `offset`, and count what lies between as lost, unless another reader has."""
    return bool(await db.execute(_SKIP, *place, offset))


async def tallies(db: Database) -> list[Tally]:
    return [Tally(*row) for row in await db.fetch(_TALLIES)]


async def advance(session: Session, steps: Sequence[Step]) -> None:
    if await session.execute(_ADVANCE, *zip(*steps, strict=True)) < len(steps):
        raise Overtaken
