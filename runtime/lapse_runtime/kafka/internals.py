"""Every use of aiokafka's private names. They are why its version is capped."""

import asyncio
import random
from collections.abc import Collection
from typing import Any

from aiokafka.client import AIOKafkaClient
from aiokafka.cluster import ClusterMetadata
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

ASK_ANOTHER_AFTER = 0.3


def _contains_abort_marker(_: object, batch: Any) -> bool:
    """Compaction can leave a control batch empty, and aiokafka's own method then raises."""
    marker = next(batch, None)
    return marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER


PartitionRecords._contains_abort_marker = _contains_abort_marker


def connections_of(client: Any) -> AIOKafkaClient:
    """What a consumer, producer or admin client sends its requests through."""
    return getattr(client, "client", None) or client._client


async def ask_any_broker(client: Any, request: object) -> Any:
    """The first answer. A broker that is down or frozen delays it by a moment at most."""
    connections = connections_of(client)
    unasked = [broker.nodeId for broker in connections.cluster.brokers()]
    random.shuffle(unasked)
    asked: set[asyncio.Task[Any]] = set()
    failure: BaseException = KafkaConnectionError("No broker is known.")
    try:
        while unasked or asked:
            if unasked:
                asked.add(asyncio.create_task(connections.send(unasked.pop(), request)))
            done, asked = await asyncio.wait(
                asked, timeout=ASK_ANOTHER_AFTER, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                if not (error := task.exception()):
                    return task.result()
                failure = error
        raise failure
    finally:
        for task in asked:
            task.cancel()


def limit_metadata(client: Any, *, may_create_topics: bool) -> None:
    """Make a client ask only about the topics that it uses.

    By itself, one that uses none asks about all, which blocks the event loop in a large cluster,
    and one that reads a missing topic creates it.
    """

    async def update(cluster: ClusterMetadata, topics: Collection[str] | None) -> bool:
        request = MetadataRequest(None if topics is None else list(topics), may_create_topics)
        try:
            metadata = await ask_any_broker(client, request)
        except KafkaError, OSError:
            cluster.failed_update(None)
            return False
        if metadata.brokers:
            cluster.update_metadata(metadata)
        return bool(metadata.brokers)

    connections_of(client)._metadata_update = update
