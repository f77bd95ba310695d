"""Asking Kafka about topics, without creating them and with their ids.

aiokafka can do neither, so this is version 10 of the Metadata request (Kafka 2.8 and later).
"""

from collections.abc import Iterable
from typing import Any, NamedTuple
from uuid import UUID

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import UnknownTopicOrPartitionError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
)


class Topic(NamedTuple):
    id: UUID
    partitions: int


def _struct(**fields: object) -> Any:
    return Schema(*fields.items(), tagged_fields=())


_TEXT = CompactString("utf-8")
_NODES = CompactArray(Int32)
_ID = Schema(("high", Int64), ("low", Int64))
_BROKER = _struct(id=Int32, host=_TEXT, port=Int32, rack=_TEXT)
_PARTITION = _struct(
    error=Int16, id=Int32, leader=Int32, epoch=Int32, replicas=_NODES, isr=_NODES, offline=_NODES
)
_TOPIC = _struct(
    error=Int16,
    name=_TEXT,
    id=_ID,
    is_internal=Boolean,
    partitions=CompactArray(_PARTITION),
    operations=Int32,
)


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = _struct(
        throttle_time_ms=Int32,
        brokers=CompactArray(_BROKER),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=CompactArray(_TOPIC),
        operations=Int32,
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _Answer
    SCHEMA = _struct(
        topics=CompactArray(_struct(id=_ID, name=_TEXT)),
        allow_auto_topic_creation=Boolean,
        include_cluster_operations=Boolean,
        include_topic_operations=Boolean,
    )


class _Describe(Request[_Question]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, names: Iterable[str]) -> None:
        self._topics = [((0, 0), name) for name in names]

    def build(self, request_struct_class: type[_Question]) -> _Question:
        return request_struct_class(self._topics, False, False, False)


async def describe(consumer: AIOKafkaConsumer, names: Iterable[str]) -> dict[str, Topic]:
    """Those of the topics that exist."""
    client = consumer._client
    answer = await client.send(client.get_random_node(), _Describe(names))
    found = {}
    for error, name, (high, low), _, partitions, _ in answer.topics:
        if not error:
            found[name] = Topic(UUID(int=(high % 2**64) << 64 | low % 2**64), len(partitions))
        elif error != UnknownTopicOrPartitionError.errno:
            raise for_code(error)(name)
    return found


async def refresh(consumer: AIOKafkaConsumer) -> None:
    """Update what the consumer knows. Asked about a topic that it lacks, it would create it."""
    await consumer._client.force_metadata_update()
