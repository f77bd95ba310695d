"""The channel of a fleet: the topic `<namespace>.deadlines`.

Either end answers any lasting error by building a new client, since aiokafka's own can stay stuck.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from lapse_runtime import kafka, metrics
from lapse_runtime.channel import Assigned, Deliver
from lapse_runtime.kafka import topics
from lapse_runtime.logs import log
from lapse_runtime.loops import repeat, running, within
from lapse_runtime.postgres import errors
from lapse_schemas.errors import Unavailable
from lapse_schemas.settings import Settings

CHECK_INTERVAL = 2.0
PATIENCE = 5.0


class _Connection:
    def __init__(self, settings: Settings) -> None:
        settings.brokers()
        self._settings = settings
        self._topic = settings.topic("deadlines")
        self._problem: str | None = "is not connected yet"

    def problem(self) -> str | None:
        return self._problem

    async def _stay_connected(self, use_client: Callable[[], Awaitable[None]]) -> None:
        async def connect() -> None:
            try:
                await kafka.ensure_topics(self._settings)
                await use_client()
            except Exception as error:
                self._problem = errors.error_text(error)
                raise

        async with running(repeat("kafka", connect, 0)):  # so that it is sure to end when we do
            await asyncio.Future()


class KafkaOutlet(_Connection):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._queue: asyncio.Queue[tuple[int | None, bytes]] = asyncio.Queue(1_000)

    def send(self, partition: int | None, message: bytes) -> None:
        with suppress(asyncio.QueueFull):  # what gets no receipt is sent again
            self._queue.put_nowait((partition, message))

    async def run(self) -> None:
        await self._stay_connected(self._produce)

    async def _produce(self) -> None:
        async with (
            kafka.producer(self._settings, max_batch_size=512 * 1024) as producer,
            running(self._check(producer)),
        ):
            while True:
                waiting = [await self._queue.get()]
                waiting += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
                known = await producer.partitions_for(self._topic)
                sent = [
                    await producer.send(
                        self._topic, message, partition=partition if partition in known else None
                    )
                    for partition, message in waiting
                ]
                async with asyncio.timeout(PATIENCE):
                    for acknowledged in sent:
                        await acknowledged

    async def _check(self, producer: AIOKafkaProducer) -> None:
        partitions = await producer.partitions_for(self._topic)
        while True:
            if not await within(PATIENCE, producer.client.force_metadata_update()):
                raise Unavailable("Kafka does not answer.")
            now_has = producer.client.cluster.partitions_for_topic(self._topic) or set()
            if len(now_has) < len(partitions):
                raise Unavailable(f"The topic {self._topic} was deleted.")
            self._problem = None
            await asyncio.sleep(CHECK_INTERVAL)


class KafkaInlet(_Connection):
    async def receive(self, deliver: Deliver, assigned: Assigned) -> None:
        await self._stay_connected(lambda: self._consume(deliver, assigned))

    async def _consume(self, deliver: Deliver, assigned: Assigned) -> None:
        def joined(partitions: list[int]) -> None:
            self._problem = None
            assigned(partitions)

        settings = self._settings
        async with (
            kafka.consumer(settings, None) as reader,
            kafka.consumer(settings, f"{settings.namespace}.workers") as in_group,
        ):
            member = _Member(in_group, reader, joined)
            in_group.subscribe([self._topic], listener=member)
            try:
                async with running(member.stay_in_group(), member.keep_watch(self._topic)):
                    while True:
                        fetched = await reader.getmany(timeout_ms=1_000)
                        for partition, records in fetched.items():
                            member.next_offsets[partition] = records[-1].offset + 1
                            for record in records:
                                deliver(record.value or b"")
            finally:
                assigned([])
                await member.commit()


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """A worker's place in the group, which says what its reader reads.

    They are two clients because one that is in a group fetches nothing during a rebalance, and a
    rebalance waits out a dead member's session. The reader goes on until the new assignment is
    known, and the worker keeps what it holds. A partition's next owner may read the same hints: the
    database lets only one of the two claim a row.

    Offsets are committed as soon as they are read. What a dead worker held gets no receipt, so its
    producer sends it again.
    """

    def __init__(
        self, in_group: AIOKafkaConsumer, reader: AIOKafkaConsumer, assigned: Assigned
    ) -> None:
        self.next_offsets: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._is_settled = False
        self._in_group = in_group
        self._reader = reader
        self._assigned = assigned

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        await self.commit()
        self._is_settled = False

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._in_group.pause(*assigned)
        committed = {}
        with suppress(KafkaError, TimeoutError):  # without them, the reader starts from the oldest
            async with asyncio.timeout(PATIENCE):
                for partition in assigned:
                    committed[partition] = await self._in_group.committed(partition)
        for lost in self.next_offsets.keys() - assigned:
            del self.next_offsets[lost]
        self._reader.assign(list(assigned))
        for partition, offset in (committed | self.next_offsets).items():
            if offset is not None:
                self._reader.seek(partition, offset)
        self._is_settled = True
        partitions = sorted(partition.partition for partition in assigned)
        log.info("assigned", partitions=partitions)
        metrics.REBALANCES.inc()
        self._assigned(partitions)

    async def stay_in_group(self) -> None:
        """This brings no records. It is how aiokafka knows that we live, and reports errors."""
        while True:
            await self._in_group.getmany(timeout_ms=1_000)

    async def commit(self) -> None:
        offsets = dict(self.next_offsets)
        if self._is_settled and offsets and offsets != self._committed:
            # A commit that fails costs a replay, which is harmless.
            with suppress(KafkaError, TimeoutError):
                await within(1, self._in_group.commit(offsets))
                self._committed = offsets

    async def keep_watch(self, topic: str) -> None:
        """Commit, and raise if the broker is silent, or the reader or a rebalance is stuck."""
        before: dict[TopicPartition, tuple[int, int]] = {}
        last_good = time.monotonic()
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            await self.commit()
            if not await within(PATIENCE, topics.describe(self._in_group, [topic])):
                raise Unavailable(f"The topic {topic} was deleted.")
            with suppress(KafkaError, TimeoutError):  # as when the assignment changes
                now = await within(PATIENCE, self._positions())
                lag = sum(max(0, end - position) for position, end in now.values())
                metrics.CONSUMER_LAG.labels(topic).set(lag)
                if self._is_settled and not any(
                    position < end and partition in now and now[partition][0] == position
                    for partition, (position, end) in before.items()
                ):
                    last_good = time.monotonic()
                before = now
            if time.monotonic() - last_good > 4 * PATIENCE:
                raise Unavailable("The consumer has stopped making progress.")

    async def _positions(self) -> dict[TopicPartition, tuple[int, int]]:
        ends = await self._reader.end_offsets(list(self._reader.assignment()))
        return {each: (await self._reader.position(each), end) for each, end in ends.items()}
