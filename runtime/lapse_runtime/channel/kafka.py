"""The channel of a fleet: the topic `<namespace>.deadlines`.

Either end answers any lasting error by building a new client, since aiokafka's own can stay stuck.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError

from lapse_runtime import faults, kafka, metrics
from lapse_runtime.channel import Assigned, Deliver
from lapse_runtime.channel.offsets import Offsets
from lapse_runtime.logs import log
from lapse_runtime.loops import repeat, running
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
                self._problem = faults.error_text(error)
                raise

        await repeat("kafka", connect, 0)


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
                await asyncio.wait_for(asyncio.gather(*sent), PATIENCE)

    async def _check(self, producer: AIOKafkaProducer) -> None:
        partitions = await producer.partitions_for(self._topic)
        while True:
            if not await asyncio.wait_for(producer.client.force_metadata_update(), PATIENCE):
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

        async with kafka.consumer(
            self._settings, f"{self._settings.namespace}.workers"
        ) as consumer:
            member = _Member(consumer, joined)
            consumer.subscribe([self._topic], listener=member)
            try:
                async with running(member.keep_watch(self._topic)):
                    while True:
                        fetched = await consumer.getmany(timeout_ms=1_000)
                        for partition, records in fetched.items():
                            for record in records:
                                finished = member.offsets.begin(partition, record.offset)
                                deliver(record.value or b"", finished)
            finally:
                assigned([])
                await member.commit()


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """One client's place in the group.

    Hints that the worker holds are kept through a rebalance, so that they still fire on time. The
    partition's next owner reads them too, and the database lets only one of the two claim a row.
    """

    def __init__(self, consumer: AIOKafkaConsumer, assigned: Assigned) -> None:
        self.offsets = Offsets()
        self._committed: dict[Hashable, int] = {}
        self._consumer = consumer
        self._assigned = assigned

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        await self.commit()
        self.offsets = Offsets()

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        partitions = sorted(partition.partition for partition in assigned)
        log.info("assigned", partitions=partitions)
        metrics.REBALANCES.inc()
        self._assigned(partitions)

    async def commit(self) -> None:
        offsets = self.offsets.committable()
        if offsets and offsets != self._committed:
            # A commit that fails costs a replay, which is harmless.
            with suppress(CommitFailedError, IllegalStateError, KafkaError, TimeoutError):
                await asyncio.wait_for(self._consumer.commit(offsets), 1)
                self._committed = offsets

    async def keep_watch(self, topic: str) -> None:
        """Commit, and raise if the broker is silent or has records that we never get."""
        before: dict[TopicPartition, tuple[int, int]] = {}
        last_good = time.monotonic()
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            await self.commit()
            if not await asyncio.wait_for(self._consumer.topics(), PATIENCE) >= {topic}:
                raise Unavailable(f"The topic {topic} was deleted.")
            with suppress(IllegalStateError, KafkaError, TimeoutError):  # as in a rebalance
                now = await asyncio.wait_for(self._positions(), PATIENCE)
                lag = sum(max(0, end - position) for position, end in now.values())
                metrics.CONSUMER_LAG.labels(topic).set(lag)
                if not any(
                    position < end and partition in now and now[partition][0] == position
                    for partition, (position, end) in before.items()
                ):
                    last_good = time.monotonic()
                before = now
            if time.monotonic() - last_good > 3 * PATIENCE:
                raise Unavailable("The consumer has stopped making progress.")

    async def _positions(self) -> dict[TopicPartition, tuple[int, int]]:
        ends = await self._consumer.end_offsets(list(self._consumer.assignment()))
        return {each: (await self._consumer.position(each), end) for each, end in ends.items()}
