"""Hints through Kafka: the topic `<namespace>.deadlines`.

Either end answers any lasting error by building a new client, since aiokafka's own can stay stuck.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import inf

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from lapse_runtime import kafka, metrics
from lapse_runtime.channel import Assigned, Deliver
from lapse_runtime.kafka import topics
from lapse_runtime.logs import log
from lapse_runtime.loops import repeat, running
from lapse_runtime.postgres import errors
from lapse_schemas.errors import Unavailable
from lapse_schemas.settings import Settings

CHECK_INTERVAL = 1.0
PATIENCE = 2.5  # for an answer from Kafka. Waiting longer gains little, since hints can bypass it
STALLED_AFTER = 5.0  # a reader that has not got records that are there
STUCK_AFTER = 20.0  # that, or a rebalance that does not end
FIRST_CONTACT = 4.0
WRITTEN_AT_ONCE = 32

_NOT_CONNECTED = "Kafka has not answered yet."
_STALLED = "The consumer has stopped making progress."


class KafkaEnd:
    def __init__(self, settings: Settings) -> None:
        settings.brokers()
        self.problem: str | None = _NOT_CONNECTED
        self._settings = settings
        self._topic = settings.topic("deadlines")
        self._contact_due = inf

    @property
    def is_starting(self) -> bool:
        """It has neither connected nor failed, and Kafka has answered or may still."""
        return self.problem == _NOT_CONNECTED and time.monotonic() < self._contact_due

    async def _stay_connected(self, use_client: Callable[[], Awaitable[None]]) -> None:
        async def connect() -> None:
            with self._noting_problems():
                await kafka.ensure_topics(self._settings)
                self._contact_due = inf
                await use_client()

        self._contact_due = time.monotonic() + FIRST_CONTACT
        async with running(repeat("kafka", connect, 0)):  # so that it is sure to end when we do
            await asyncio.Future()

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        """Also used inside a client's block, since stopping the client can take seconds."""
        try:
            yield
        except Exception as error:
            is_silence = isinstance(error, TimeoutError)
            self.problem = "Kafka does not answer." if is_silence else errors.error_text(error)
            raise


class KafkaOutlet(KafkaEnd):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._queue: asyncio.Queue[tuple[int | None, bytes]] = asyncio.Queue(1_000)

    def send(self, partition: int | None, message: bytes) -> None:
        with suppress(asyncio.QueueFull):  # what gets no receipt is sent again
            self._queue.put_nowait((partition, message))

    async def run(self) -> None:
        await self._stay_connected(self._produce)

    async def _produce(self) -> None:
        async with kafka.producer(self._settings, max_batch_size=512 * 1024) as producer:
            with self._noting_problems():
                partitions = await producer.partitions_for(self._topic)
                if self.problem != _NOT_CONNECTED:
                    # A broker that answers may still refuse writes, so try each partition first.
                    probes = [(partition, b"") for partition in partitions]
                    await asyncio.wait_for(self._write(producer, probes), kafka.REQUEST_TIMEOUT)
                self.problem = None
                async with running(self._check(producer, len(partitions))):
                    while True:
                        waiting = [await self._queue.get()]
                        more = min(WRITTEN_AT_ONCE, self._queue.qsize())
                        waiting += [self._queue.get_nowait() for _ in range(more)]
                        await asyncio.wait_for(self._write(producer, waiting), PATIENCE)

    async def _write(
        self, producer: AIOKafkaProducer, messages: Sequence[tuple[int | None, bytes]]
    ) -> None:
        known = await producer.partitions_for(self._topic)
        sent = [
            await producer.send(
                self._topic, message, partition=partition if partition in known else None
            )
            for partition, message in messages
        ]
        for acknowledged in sent:
            await acknowledged

    async def _check(self, producer: AIOKafkaProducer, partitions: int) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            await _require_topic(producer, self._topic, partitions)


async def _require_topic(client: object, topic: str, partitions: int = 1) -> None:
    found = await asyncio.wait_for(topics.describe(client, [topic]), PATIENCE)
    if topic not in found or found[topic].partitions < partitions:
        raise Unavailable(f"The topic {topic} was deleted.")


class KafkaInlet(KafkaEnd):
    async def receive(self, deliver: Deliver, assigned: Assigned) -> None:
        await self._stay_connected(lambda: self._consume(deliver, assigned))

    async def _consume(self, deliver: Deliver, assigned: Assigned) -> None:
        def joined(partitions: list[int]) -> None:
            self.problem = None
            assigned(partitions)

        settings = self._settings
        async with (
            kafka.consumer(settings, None) as reader,
            kafka.consumer(settings, f"{settings.namespace}.workers") as in_group,
        ):
            member = _Member(in_group, reader, joined)
            in_group.subscribe([self._topic], listener=member)
            try:
                with self._noting_problems():
                    async with running(
                        member.stay_in_group(), self._check(in_group), self._watch(member)
                    ):
                        await member.read(deliver)
            finally:
                assigned([])
                await member.commit()

    async def _check(self, in_group: AIOKafkaConsumer) -> None:
        """Not through the reader, whose requests queue behind its long polls."""
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            await _require_topic(in_group, self._topic)

    async def _watch(self, member: _Member) -> None:
        """Commit, publish the lag, and notice a reader or a rebalance that is stuck."""
        before: dict[TopicPartition, tuple[int, int]] = {}
        last_good = time.monotonic()
        while True:
            await asyncio.sleep(2 * CHECK_INTERVAL)
            await member.commit()
            with suppress(KafkaError, TimeoutError):  # as when the assignment changes
                now = await asyncio.wait_for(member.positions(), PATIENCE)
                lag = sum(max(0, end - position) for position, end in now.values())
                metrics.CONSUMER_LAG.labels(self._topic).set(lag)
                if member.is_settled and not any(
                    position < end and partition in now and now[partition][0] == position
                    for partition, (position, end) in before.items()
                ):
                    last_good = time.monotonic()
                before = now
            if (stalled_for := time.monotonic() - max(last_good, member.assigned_at)) > STUCK_AFTER:
                raise Unavailable(_STALLED)
            if member.is_settled:
                self.problem = _STALLED if stalled_for > STALLED_AFTER else None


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
        self._next_offsets: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self.is_settled = False
        self.assigned_at = 0.0
        self._in_group = in_group
        self._reader = reader
        self._assigned = assigned

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        await self.commit()
        self.is_settled = False

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._in_group.pause(*assigned)
        committed = {}
        with suppress(KafkaError, TimeoutError):  # without them, the reader starts from the oldest
            async with asyncio.timeout(PATIENCE):
                for partition in assigned:
                    committed[partition] = await self._in_group.committed(partition)
        for lost in self._next_offsets.keys() - assigned:
            del self._next_offsets[lost]
        self._reader.assign(list(assigned))
        for partition, offset in (committed | self._next_offsets).items():
            if offset is not None:
                self._reader.seek(partition, offset)
        self.is_settled, self.assigned_at = True, time.monotonic()
        partitions = sorted(partition.partition for partition in assigned)
        log.info("assigned", partitions=partitions)
        metrics.REBALANCES.inc()
        self._assigned(partitions)

    async def stay_in_group(self) -> None:
        """This brings no records. It is how aiokafka knows that we live, and reports errors."""
        while True:
            await self._in_group.getmany(timeout_ms=1_000)

    async def commit(self) -> None:
        offsets = dict(self._next_offsets)
        if self.is_settled and offsets and offsets != self._committed:
            # A commit that fails costs a replay, which is harmless.
            with suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(self._in_group.commit(offsets), 1)
                self._committed = offsets

    async def read(self, deliver: Deliver) -> None:
        while True:
            for partition, records in (await self._reader.getmany(timeout_ms=1_000)).items():
                self._next_offsets[partition] = records[-1].offset + 1
                for record in records:
                    if record.value:  # an empty one is a producer's probe
                        deliver(record.value)

    async def positions(self) -> dict[TopicPartition, tuple[int, int]]:
        """Where the reader is in each partition, and where that ends."""
        ends = await self._reader.end_offsets(list(self._reader.assignment()))
        return {each: (await self._reader.position(each), end) for each, end in ends.items()}
