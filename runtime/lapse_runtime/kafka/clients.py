"""Kafka clients with the options that Lapse depends on."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError

from lapse_runtime.kafka import internals, login
from lapse_schemas.settings import Settings

REQUEST_TIMEOUT = 10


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
    internals.limit_metadata(client, may_create_topics=isinstance(client, AIOKafkaProducer))
    try:
        try:
            await asyncio.wait_for(client.start(), 3 * REQUEST_TIMEOUT)
        except KafkaConnectionError as error:
            raise await login.why_unreachable(settings) from error
        if not internals.connections_of(client).cluster.brokers():
            raise await login.why_unreachable(settings)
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
