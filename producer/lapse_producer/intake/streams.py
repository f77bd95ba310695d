"""How far each partition has been read. PostgreSQL says so, never the group's offsets."""

from collections.abc import Sequence
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from lapse_producer.intake.topics import Topic
from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.definitions import Ref
from lapse_schemas.errors import Unavailable

_FEEDS = """
SELECT coalesce(topic, $2), id, floor(extract(epoch FROM since) * 1000)::bigint
FROM lapse.feed WHERE definition = $1
"""
_STREAMS = "SELECT partition, id, next_offset FROM lapse.stream WHERE feed = $1 AND topic_id = $2"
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


class Place(NamedTuple):
    stream: int
    offset: int


class Step(NamedTuple):
    stream: int
    start: int
    reached: int


class Overtaken(Exception):
    """Another reader has moved a stream since we looked, as around a rebalance."""


async def places(
    db: Database, consumer: AIOKafkaConsumer, definition: Ref, topics: dict[str, Topic]
) -> dict[TopicPartition, Place]:
    """Where to go on in each partition. Those that are new to us get their starting point."""
    commands = db.settings.topic("commands")
    feeds = {name: rest for name, *rest in await db.fetch(_FEEDS, str(definition), commands)}
    found: dict[TopicPartition, Place] = {}
    for name, topic in topics.items():
        if name not in feeds:
            raise Unavailable(f"The topic {name} is no longer subscribed to.")
        feed, since = feeds[name]
        rows = await db.fetch(_STREAMS, feed, topic.id)
        if new := sorted(set(range(topic.partitions)) - {row[0] for row in rows}):
            starts = await _starts(consumer, [TopicPartition(name, each) for each in new], since)
            await db.execute(_BEGIN, feed, topic.id, new, starts)
            rows = await db.fetch(_STREAMS, feed, topic.id)
        found |= {TopicPartition(name, partition): Place(*place) for partition, *place in rows}
    return found


async def _starts(
    consumer: AIOKafkaConsumer, partitions: list[TopicPartition], since: int | None
) -> list[int]:
    if since is None:
        return [0] * len(partitions)
    await consumer._client.force_metadata_update()  # asking about a topic it lacks would create it
    ends = await consumer.end_offsets(partitions)  # first, or a record could slip in between
    firsts = await consumer.offsets_for_times(dict.fromkeys(partitions, since))
    return [firsts[each].offset if firsts[each] else ends[each] for each in partitions]


async def have_gone_back(db: Database, written: dict[int, int]) -> bool:
    """As after a fail-over to a standby that lacked the last commits."""
    return bool(await db.fetchval(_BEHIND, list(written), list(written.values())))


async def advance(session: Session, steps: Sequence[Step]) -> None:
    if await session.execute(_ADVANCE, *zip(*steps, strict=True)) < len(steps):
        raise Overtaken
