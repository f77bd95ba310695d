"""Asking Kafka about a few topics, without creating them and with their ids.

aiokafka knows nothing of ids, so this has version 10 of the Metadata request (Kafka 2.8 and later).
A broker without it is asked in version 4, and its topics have no ids.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.offset import OffsetRequest, OffsetResetStrategy
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
)

from lapse_runtime.kafka import internals

_NOT_A_REPLICA, _READ_UNCOMMITTED = -1, 0


@dataclass(frozen=True)
class Topic:
    id: UUID | None
    partitions: int
    leaders: Mapping[int, int] = field(compare=False)  # by partition; -1 while it has none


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


class _Describe(Request[MetadataRequest_v4 | _Question]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)

    def build(self, request_struct_class: type[RequestStruct]) -> RequestStruct:
        if request_struct_class is _Question:
            return _Question([((0, 0), name) for name in self._names], False, False, False)
        return request_struct_class(self._names, False)


async def describe_each(client: Any, names: Iterable[str]) -> dict[str, Topic | KafkaError]:
    """Each topic, or why it may not be seen. Those that do not exist are left out."""
    answer = await internals.ask_any_broker(client, _Describe(names))
    found: dict[str, Topic | KafkaError] = {}
    for error, name, *rest in answer.topics:
        if isinstance(answer, _Answer):
            (high, low), _, partitions, _ = rest
            id = UUID(int=(high % 2**64) << 64 | low % 2**64) if high or low else None
        else:
            id, (_, partitions) = None, rest
        if not error:
            leaders = {partition: leader for _, partition, leader, *_ in partitions}
            found[name] = Topic(id, len(partitions), leaders)
        elif error != UnknownTopicOrPartitionError.errno:
            found[name] = for_code(error)(name)
    return found


async def describe(client: Any, names: Iterable[str]) -> dict[str, Topic]:
    """Those of the topics that exist. It raises if one may not be seen."""
    found = await describe_each(client, names)
    for each in found.values():
        if not isinstance(each, Topic):
            raise each
    return found


async def high_watermarks(
    client: Any, topics: Mapping[str, Topic], patience: float
) -> dict[TopicPartition, int]:
    """Where partitions end, open transactions included. Those with a silent leader are left out."""
    led: dict[int, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for name, topic in topics.items():
        for partition, leader in topic.leaders.items():
            if leader >= 0:
                led[leader][name].append((partition, OffsetResetStrategy.LATEST))
    send = internals.connections_of(client).send
    requests = [
        asyncio.create_task(
            send(leader, OffsetRequest(_NOT_A_REPLICA, _READ_UNCOMMITTED, list(asked.items())))
        )
        for leader, asked in led.items()
    ]
    # The late ones are left to finish, since they may be logging in.
    done = (await asyncio.wait(requests, timeout=patience))[0] if requests else set()
    return {
        TopicPartition(name, partition): offset
        for request in done
        if not request.exception()
        for name, partitions in request.result().topics
        for partition, error, _, offset in partitions
        if not error
    }
