"""Kafka clients with the options that Lapse depends on, and its topics."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.errors import KafkaConnectionError, TopicAlreadyExistsError, for_code

from lapse_runtime.kafka import login
from lapse_runtime.loops import within
from lapse_schemas.errors import Unavailable
from lapse_schemas.settings import Settings

REQUEST_TIMEOUT = 10
# A hint is of use for seconds. Small segments let retention free the disk.
_DEADLINES_CONFIG = {"retention.ms": "600000", "segment.ms": "600000"}


def _connection(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.brokers(),
        "client_id": settings.namespace,
        "request_timeout_ms": REQUEST_TIMEOUT * 1000,
        "metadata_max_age_ms": 5_000,  # to notice added partitions and recreated topics
        **login.options(settings),
    }


@asynccontextmanager
async def _started(
    settings: Settings, client: Any, stop: Callable[[], Awaitable[None]]
) -> AsyncIterator[Any]:
    try:
        try:
            await within(3 * REQUEST_TIMEOUT, client.start())
        except KafkaConnectionError as error:
            raise await login.why_unreachable(settings) from error
        yield client
    finally:
        # With the broker away, stopping may hang, or raise CancelledError of its own.
        stopping = asyncio.ensure_future(stop())
        stopping.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([stopping], timeout=3)
        stopping.cancel()


@asynccontextmanager
async def producer(settings: Settings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """Idempotence stays off: with it, a send hangs for as long as the broker is away."""
    client = AIOKafkaProducer(**_connection(settings) | {"acks": "all"} | options)
    async with _started(settings, client, client.stop):
        yield client


@asynccontextmanager
async def consumer(
    settings: Settings, group: str | None, **options: Any
) -> AsyncIterator[AIOKafkaConsumer]:
    defaults = {
        "group_id": group,
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "session_timeout_ms": 6_000,  # the least that brokers allow by default
        "heartbeat_interval_ms": 300,  # also how soon a member hears of a rebalance
        "fetch_max_wait_ms": 250,
        "fetch_max_bytes": 8 * 2**20,
    }
    client = AIOKafkaConsumer(**_connection(settings) | defaults | options)
    async with _started(settings, client, client.stop):
        yield client


@asynccontextmanager
async def admin(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    client = AIOKafkaAdminClient(**_connection(settings))
    async with _started(settings, client, client.close):
        yield client


def partitions_wanted(settings: Settings) -> dict[str, int]:
    return {
        settings.topic("deadlines"): settings.kafka_partitions,
        settings.topic("commands"): settings.kafka_partitions,
        settings.topic("dead-letters"): 1,
    }


async def replicas_wanted(settings: Settings, client: AIOKafkaAdminClient) -> int:
    return settings.kafka_replication or min(3, len((await client.describe_cluster())["brokers"]))


async def ensure_topics(settings: Settings) -> list[str]:
    """Create those of Lapse's topics that are missing, and return their names."""
    deadlines, partitions = settings.topic("deadlines"), partitions_wanted(settings)
    async with admin(settings) as client:
        # Listed, since asking for a topic by name would create it with the broker's defaults.
        existing = set(await client.list_topics())
        if deadlines in existing:
            await _widen(client, deadlines, settings.kafka_partitions)
        if missing := [name for name in partitions if name not in existing]:
            replicas = await replicas_wanted(settings, client)
            # From three replicas, a write outlives one broker and goes on without one.
            durable = {"min.insync.replicas": "2"} if replicas >= 3 else {}
            topics = [
                NewTopic(
                    name,
                    partitions[name],
                    replicas,
                    topic_configs=durable | (_DEADLINES_CONFIG if name == deadlines else {}),
                )
                for name in missing
            ]
            for name, code, *_ in (await client.create_topics(topics)).topic_errors:
                if code not in {0, TopicAlreadyExistsError.errno}:
                    raise Unavailable(
                        f"Kafka refused to create the topic {name}: {for_code(code).__name__}. "
                        "Check LAPSE_KAFKA_REPLICATION and Lapse's rights, or create it yourself."
                    )
        return missing


async def _widen(client: AIOKafkaAdminClient, topic: str, partitions: int) -> None:
    """A deleted topic may have come back with one partition, which would feed one worker."""
    [described] = await client.describe_topics([topic])
    if len(described["partitions"]) < partitions:
        # Its result is not checked: without the right to do this, Lapse still works.
        await asyncio.gather(
            client.create_partitions({topic: NewPartitions(partitions)}), return_exceptions=True
        )
