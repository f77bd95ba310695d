"""The effect that writes each firing to a topic, as a CloudEvent in binary mode."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import (
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    ProducerClosed,
    UnknownTopicOrPartitionError,
)
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder

from lapse_runtime import kafka, tracing
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import repeat
from lapse_runtime.postgres import errors
from lapse_runtime.store.claims import Claim
from lapse_schemas.definitions import Ref
from lapse_schemas.errors import LapseError, Unavailable
from lapse_schemas.messages import EventHeaders
from lapse_worker.effects import Outside

BATCH = 2_000
CONCURRENCY = 4 * BATCH
BATCH_BYTES = 512 * 1024
PATIENCE = 2 * kafka.REQUEST_TIMEOUT
PAUSE = 0.5

Results = dict[object, Exception | None]  # by claim's row, once Kafka has taken or refused it


class Publisher:
    """A worker's Kafka producer, which connects when it is first needed.

    An attempt waits out an outage, under its lease, so only Kafka's refusals use up retries.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._producer: AIOKafkaProducer | None = None
        self._wanted = asyncio.Event()
        self._connected = asyncio.Event()
        self._in_doubt = asyncio.Event()

    async def run(self) -> None:
        await self._wanted.wait()
        await repeat("publisher", self._stay_connected, 0)

    async def _stay_connected(self) -> None:
        async with kafka.producer(self._node.settings, max_batch_size=BATCH_BYTES) as producer:
            self._producer = producer
            self._connected.set()
            try:
                while await _answers(producer):
                    self._in_doubt.clear()
                    await self._in_doubt.wait()
            finally:
                self._connected.clear()
        raise Unavailable("Kafka does not answer.")

    def effect(self, action: str, topic: str) -> Outside:
        broken, subject = self._node.broken, Ref("action", action)

        async def run(claims: Sequence[Claim]) -> Sequence[object]:
            results: Results = {}
            unsent = claims
            while problem := await self._try(action, topic, unsent, results):
                broken.report(subject, "publish", f"Events wait for Kafka. {problem}")
                self._in_doubt.set()
                unsent = [claim for claim in unsent if claim.row not in results]
                await asyncio.sleep(PAUSE)
            broken.clear(subject, "publish")
            return [results[claim.row] for claim in claims]

        return Outside(run, CONCURRENCY, BATCH)

    async def _try(
        self, action: str, topic: str, claims: Sequence[Claim], results: Results
    ) -> str | None:
        """Add to `results`, and if some are left to try again, return why."""
        self._wanted.set()
        try:
            await asyncio.wait_for(self._connected.wait(), kafka.REQUEST_TIMEOUT / 2)
            delivery = _Delivery(
                self._producer, self._node.settings.namespace, action, topic, results
            )
            await asyncio.wait_for(delivery.send(claims), PATIENCE)
        except (KafkaError, TimeoutError) as error:
            if not _may_pass(error):
                raise
            return errors.error_text(error)
        return None


class _Delivery:
    def __init__(
        self, producer: AIOKafkaProducer, namespace: str, action: str, topic: str, results: Results
    ) -> None:
        self._producer = producer
        self._namespace = namespace
        self._action = action
        self._topic = topic
        self._results = results

    async def send(self, claims: Sequence[Claim]) -> None:
        partitions = await self._count_partitions()
        by_partition = defaultdict(list)
        for claim in claims:
            by_partition[(murmur2(claim.key.encode()) & 0x7FFFFFFF) % partitions].append(claim)
        sends = (self._send_to(*each) for each in by_partition.items())
        for error in await asyncio.gather(*sends, return_exceptions=True):
            if error:
                raise error

    async def _count_partitions(self) -> int:
        try:
            return len(await self._producer.partitions_for(self._topic))
        except UnknownTopicOrPartitionError:
            if await _answers(self._producer):
                raise LapseError(f"The topic {self._topic} does not exist. Create it.") from None
            raise

    async def _send_to(self, partition: int, claims: list[Claim]) -> None:
        most = len(claims)
        while claims:
            batch = self._producer.create_batch()
            size = self._fill(batch, claims[:most])
            result = None
            try:
                await (await self._producer.send_batch(batch, self._topic, partition=partition))
            except KafkaError as error:
                if _may_pass(error):
                    raise
                # The topic's limit may be below ours, and one large event must not fail others.
                if isinstance(error, MessageSizeTooLargeError) and size > 1:
                    most = size // 2
                    continue
                result = error
            self._results.update({claim.row: result for claim in claims[:size]})
            claims = claims[size:]

    def _fill(self, batch: BatchBuilder, claims: list[Claim]) -> int:
        """Append as many as fit, and return how many."""
        due_at, time = None, b""
        for size, claim in enumerate(claims):
            if claim.due_at != due_at:
                due_at, time = claim.due_at, msgspec.json.encode(claim.due_at)[1:-1]
            key = claim.key.encode()
            headers = [
                *_shared_headers(self._namespace, self._action, claim.origin, claim.source),
                ("ce_id", claim.firing_id.encode()),
                ("ce_subject", key),
                ("ce_time", time),
            ]
            if traceparent := tracing.outgoing_traceparent(claim):
                headers.append(("traceparent", traceparent.encode()))
            value = claim.payload.encode()
            if batch.append(timestamp=None, key=key, value=value, headers=headers) is None:
                return size
        return len(claims)


@lru_cache(maxsize=1024)
def _shared_headers(
    namespace: str, action: str, origin: str, source: str
) -> tuple[tuple[str, bytes], ...]:
    path = quote(f"/{namespace}/{origin}/{source}")
    headers = EventHeaders(ce_type=action, ce_source=path, ce_id="", ce_subject="", ce_time="")
    return tuple(
        (name, text.encode()) for name, text in msgspec.to_builtins(headers).items() if text
    )


def _may_pass(error: Exception) -> bool:
    passing = TimeoutError | KafkaTimeoutError | ProducerClosed
    return isinstance(error, passing) or getattr(error, "retriable", False)


async def _answers(producer: AIOKafkaProducer) -> bool:
    return bool(await asyncio.wait_for(producer.client.force_metadata_update(), PATIENCE))
