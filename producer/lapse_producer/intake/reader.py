"""One definition's member of its consumer group."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError, OffsetOutOfRangeError
from prometheus_client import Counter

from lapse_producer.intake import starts
from lapse_producer.intake.batch import Batch
from lapse_producer.intake.parsers import Parser, parser_for
from lapse_producer.intake.registry import Registry, RegistryUnavailable
from lapse_runtime import kafka, metrics
from lapse_runtime.fleet.node import Node
from lapse_runtime.kafka import topics
from lapse_runtime.kafka.topics import Topic
from lapse_runtime.logs import log
from lapse_runtime.loops import repeat, running
from lapse_runtime.postgres import errors
from lapse_runtime.store import streams
from lapse_runtime.store.catalog_lock import StaleCatalog
from lapse_runtime.store.streams import Overtaken, Place
from lapse_schemas.definitions import Commands, Ref, Subscription
from lapse_schemas.errors import Unavailable
from lapse_schemas.messages import Record

RECORDS_AT_ONCE = 12_000
WRITERS = 3  # PostgreSQL writes some batches while the next is prepared
QUEUED = 3  # batches for each writer
CHECK_INTERVAL = 1.0
STUCK_AFTER = 30.0
LONGEST_REGISTRY_PAUSE = 5.0

_OPTIONS = {
    "isolation_level": "read_committed",
    "max_partition_fetch_bytes": 128 * 1024,  # so that one poll has work for every writer
    "max_poll_records": RECORDS_AT_ONCE,
    "auto_offset_reset": "none",  # so that we hear of records that retention has removed
    "heartbeat_interval_ms": 500,
}
LOST = Counter("lapse_lost_records", "Offsets that Kafka removed unread.", ["topic"])
_lags: dict[str, dict[Ref, int]] = {}


class _TopicsChanged(Exception):
    """One was made, deleted or widened, so what the consumer knows is out of date."""


class Reader:
    def __init__(
        self, node: Node, registry: Registry, definition: Ref, names: frozenset[str]
    ) -> None:
        self._node = node
        self._registry = registry
        self._definition = definition
        self._names = names

    async def run(self) -> NoReturn:
        await repeat("intake", self._read, 0)

    async def _read(self) -> None:
        node = self._node
        group = f"{node.settings.namespace}.{self._definition}"
        try:
            async with kafka.consumer(node.settings, group, **_OPTIONS) as consumer:
                found = await self._find_topics(consumer)
                member = _Member(node, self._registry, self._definition, consumer, found)
                async with running(member.read()):
                    while True:
                        await asyncio.sleep(CHECK_INTERVAL)
                        if await self._find_topics(consumer) != found:
                            raise _TopicsChanged
                        await member.check()
                        node.broken.clear(self._definition, "intake")
        except _TopicsChanged:
            log.info("topics changed", definition=str(self._definition))
        except Exception as error:
            self._report("intake", errors.error_text(error))
            raise
        finally:
            for name in self._names:
                _note_lag(name, self._definition, 0)

    async def _find_topics(self, consumer: AIOKafkaConsumer) -> dict[str, Topic]:
        found = await topics.describe(consumer, self._names)
        if missing := self._names - found.keys():
            self._report("topics", f"The topic {min(missing)} does not exist. It is awaited.")
        else:
            self._node.broken.clear(self._definition, "topics")
        return found

    def _report(self, part: str, problem: str) -> None:
        if self._definition in self._node.catalog.definitions:  # commands are read without one
            self._node.broken.report(self._definition, part, problem)


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """Whatever goes wrong with a batch, the cure is the same: go back to the stored offsets."""

    def __init__(
        self,
        node: Node,
        registry: Registry,
        definition: Ref,
        consumer: AIOKafkaConsumer,
        found: dict[str, Topic],
    ) -> None:
        self._node = node
        self._registry = registry
        self._registry_failures = 0
        self._definition = definition
        self._consumer = consumer
        self._topics = found
        self._queues = [asyncio.Queue[Batch](QUEUED) for _ in range(WRITERS)]
        self._places: dict[TopicPartition, Place] = {}
        self._written: dict[int, int] = {}  # each stream's stored offset
        self._committed: dict[TopicPartition, int] = {}
        self._positions: dict[TopicPartition, int] = {}
        self._progressed = time.monotonic()
        self._must_rewind = True

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self._must_rewind = True

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._must_rewind = True
        for partition in assigned:  # or the consumer would ask the group where to start
            self._consumer.seek(partition, self._places.get(partition, Place(0, 0)).offset)

    async def read(self) -> None:
        if not self._topics:
            return
        parser, revision = await self._rewind()
        self._consumer.subscribe(list(self._topics), listener=self)
        async with running(*map(self._write, self._queues)):
            while True:
                try:
                    fetched = await self._consumer.getmany(timeout_ms=250)
                    if not self._must_rewind and revision == self._node.catalog.revision:
                        await self._dispatch(fetched, parser, revision)
                        continue
                except OffsetOutOfRangeError as error:
                    await self._skip_to_oldest(error.args[0])
                except RegistryUnavailable as error:
                    await self._wait_for_registry(error)
                parser, revision = await self._rewind()

    async def _skip_to_oldest(self, refused: Mapping[TopicPartition, int]) -> None:
        """Kafka no longer has these offsets: retention has passed them, or the log was cut back."""
        await self._rewind()
        for partition, oldest in (await self._consumer.beginning_offsets(list(refused))).items():
            place = self._places[partition]
            if place.offset == refused[partition] and await streams.skip(
                self._node.db, place, oldest
            ):
                where = {"topic": partition.topic, "partition": partition.partition}
                log.error("an offset is gone", **where, offset=place.offset, oldest=oldest)
                LOST.labels(partition.topic).inc(max(0, oldest - place.offset))

    async def _wait_for_registry(self, error: RegistryUnavailable) -> None:
        self._node.broken.report(self._definition, "registry", f"Its records wait. {error}")
        self._registry_failures += 1
        self._progressed = time.monotonic()  # a new consumer would not help
        await asyncio.sleep(min(0.25 * self._registry_failures, LONGEST_REGISTRY_PAUSE))

    async def _rewind(self) -> tuple[Parser, int]:
        for queue in self._queues:
            await queue.join()
        self._must_rewind = False
        self._places = await starts.find_places(
            self._node.db, self._consumer, self._definition, self._topics
        )
        self._written = dict(self._places.values())
        for partition in self._consumer.assignment():
            if partition not in self._places:
                raise _TopicsChanged
            self._consumer.seek(partition, self._places[partition].offset)
        return self._parser(), self._node.catalog.revision

    def _parser(self) -> Parser:
        definition = self._node.catalog.definitions.get(self._definition)
        if self._definition.kind == "commands":
            commands = definition if isinstance(definition, Commands) else Commands()
            return parser_for(commands, self._registry)
        if not (
            isinstance(definition, Subscription)
            and definition.enabled
            and self._topics.keys() <= set(definition.topics)
        ):
            raise _TopicsChanged  # this reader is about to be stopped
        return parser_for(definition, self._registry)

    async def _dispatch(
        self, fetched: Mapping[TopicPartition, Sequence[Record]], parser: Parser, revision: int
    ) -> None:
        # A position is past transaction markers and aborted records too. Storing it keeps them
        # from counting as unread, or once retention has removed them, as lost.
        positions = {
            each: await self._consumer.position(each) for each in self._consumer.assignment()
        }
        for writer, queue in enumerate(self._queues):
            batch = Batch(self._node, self._definition, parser, revision)
            for partition, reached in positions.items():
                place = self._places[partition]
                if place.stream % WRITERS == writer and reached > place.offset:
                    self._places[partition] = await batch.add(
                        place, fetched.get(partition, ()), reached
                    )
                    await asyncio.sleep(0)  # the scans share this event loop
            if batch.steps:
                await queue.put(batch)
        if fetched:
            self._registry_failures = 0
            self._node.broken.clear(self._definition, "registry")

    async def _write(self, queue: asyncio.Queue[Batch]) -> NoReturn:
        broken = self._node.broken
        while True:
            batch = await queue.get()
            while batch.is_small and not queue.empty():
                batch.extend(queue.get_nowait())
                queue.task_done()
            try:
                await batch.write(more_follow=not queue.empty())
            except Exception as error:
                self._must_rewind = True
                if isinstance(error, StaleCatalog):
                    await self._node.reload_catalog()
                elif errors.is_outage(error):  # the heartbeat reports it; no definition is to blame
                    await asyncio.sleep(CHECK_INTERVAL)
                elif not (isinstance(error, Overtaken) or errors.is_contention(error)):
                    broken.report(self._definition, "writing", errors.error_text(error))
                    await asyncio.sleep(CHECK_INTERVAL)
            else:
                self._written |= {step.stream: step.reached for step in batch.steps}
                self._progressed = time.monotonic()
                broken.clear(self._definition, "writing")
            queue.task_done()

    async def check(self) -> None:
        """Publish the lag, and raise if there are records that we never get."""
        if await streams.have_gone_back(self._node.db, self._written):
            self._must_rewind = True
        with suppress(IllegalStateError, KafkaError, TimeoutError):  # as in a rebalance
            async with asyncio.timeout(kafka.REQUEST_TIMEOUT / 2):
                await self._measure()
                await self._commit()
        if time.monotonic() - self._progressed > STUCK_AFTER:
            raise Unavailable("The consumer has stopped making progress.")

    async def _measure(self) -> None:
        ends = await self._consumer.end_offsets(list(self._consumer.assignment()))
        positions = {each: await self._consumer.position(each) for each in ends}
        lags = dict.fromkeys(self._topics, 0)
        for partition, end in ends.items():
            lags[partition.topic] += max(0, end - positions[partition])
        for topic, lag in lags.items():
            _note_lag(topic, self._definition, lag)
        if positions != self._positions or not any(lags.values()):
            self._positions, self._progressed = positions, time.monotonic()

    async def _commit(self) -> None:
        """Only for the tools that watch a group's lag."""
        ours = self._consumer.assignment() & self._places.keys()
        offsets = {each: self._written[self._places[each].stream] for each in ours}
        if offsets and offsets != self._committed:
            await self._consumer.commit(offsets)
            self._committed = offsets


def _note_lag(topic: str, definition: Ref, lag: int) -> None:
    """A topic's lag is that of its slowest reader."""
    _lags.setdefault(topic, {})[definition] = lag
    metrics.CONSUMER_LAG.labels(topic).set(max(_lags[topic].values()))
