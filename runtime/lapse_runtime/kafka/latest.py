"""Reading the last few records of some topics, outside any consumer group."""

import asyncio
from collections.abc import Collection
from heapq import nlargest

from aiokafka import TopicPartition

from lapse_runtime.kafka import clients, topics
from lapse_schemas.errors import NotFound
from lapse_schemas.messages import Record
from lapse_schemas.settings import Settings

OFFSETS_PER_RECORD = 3  # transaction markers take up offsets too
TIMEOUT = 60


async def latest_records(settings: Settings, names: Collection[str], most: int) -> list[Record]:
    """The `most` with the latest timestamps, oldest first."""
    async with (
        asyncio.timeout(TIMEOUT),
        clients.consumer(settings, None, isolation_level="read_committed") as consumer,
    ):
        if not (found := await topics.describe(consumer, names)):
            raise NotFound(f"The topic {min(names)} does not exist.")
        partitions = [TopicPartition(name, each) for name in found for each in found[name].leaders]
        consumer.assign(partitions)
        oldest = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
        for each in partitions:
            consumer.seek(each, max(oldest[each], ends[each] - most * OFFSETS_PER_RECORD))
        latest: list[Record] = []
        while unread := [each for each in partitions if await consumer.position(each) < ends[each]]:
            for records in (await consumer.getmany(*unread, timeout_ms=250)).values():
                latest = nlargest(most, [*latest, *records], key=_age)
        return latest[::-1]


def _age(record: Record) -> tuple[int, int]:
    return record.timestamp, record.offset
