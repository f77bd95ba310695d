"""Where reading goes on in each partition, and where it starts in one that is new."""

from aiokafka import AIOKafkaConsumer, TopicPartition

from lapse_runtime.kafka.topics import Topic
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import streams
from lapse_runtime.store.streams import Place
from lapse_schemas.definitions import Ref
from lapse_schemas.errors import Unavailable


async def find_places(
    db: Database, consumer: AIOKafkaConsumer, definition: Ref, existing: dict[str, Topic]
) -> dict[TopicPartition, Place]:
    feeds = await streams.feeds(db, definition)
    found: dict[TopicPartition, Place] = {}
    for name, topic in existing.items():
        if not (feed := feeds.get(name)):
            raise Unavailable(f"The topic {name} is no longer subscribed to.")
        topic_id = await streams.identify(db, feed, topic.id)
        places = await streams.places(db, feed, topic_id)
        if new := sorted(set(range(topic.partitions)) - places.keys()):
            starts = await _starts(consumer, name, new, feed.since)
            await streams.begin(db, feed, topic_id, starts)
            places = await streams.places(db, feed, topic_id)
        found |= {TopicPartition(name, partition): place for partition, place in places.items()}
    return found


async def _starts(
    consumer: AIOKafkaConsumer, topic: str, numbers: list[int], since: int | None
) -> dict[int, int]:
    if since is None:
        return dict.fromkeys(numbers, 0)
    partitions = [TopicPartition(topic, number) for number in numbers]
    ends = await consumer.end_offsets(partitions)  # first, or a record could slip in between
    firsts = await consumer.offsets_for_times(dict.fromkeys(partitions, since))
    return {each.partition: firsts[each].offset if firsts[each] else ends[each] for each in ends}
