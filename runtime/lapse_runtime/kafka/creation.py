"""Creating Lapse's own topics, within whatever rules a managed broker has."""

import asyncio

from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidRequestError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    for_code,
)

from lapse_runtime.kafka import clients, internals, topics
from lapse_runtime.kafka.topics import Topic
from lapse_runtime.logs import log
from lapse_schemas.errors import Unavailable
from lapse_schemas.settings import Settings

# A hint is of use for seconds. Small segments let retention free the disk.
_SHORT_LIVED = {"retention.ms": "600000", "segment.ms": "600000"}
_CONFIG_REFUSED = {
    error.errno for error in (InvalidConfigurationError, InvalidRequestError, PolicyViolationError)
}


def partitions_wanted(settings: Settings) -> dict[str, int]:
    return {
        settings.topic("deadlines"): settings.kafka_partitions,
        settings.topic("commands"): settings.kafka_partitions,
        settings.topic("dead-letters"): 1,
    }


def replicas_wanted(settings: Settings, client: AIOKafkaAdminClient) -> int:
    brokers = internals.connections_of(client).cluster.brokers()
    return settings.kafka_replication or min(3, len(brokers))


async def ensure_topics(settings: Settings) -> list[str]:
    """Create those of Lapse's topics that are missing, and return their names."""
    deadlines, wanted = settings.topic("deadlines"), partitions_wanted(settings)
    async with clients.admin(settings) as client:
        described = await topics.describe_each(client, wanted)
        existing = {name: each for name, each in described.items() if isinstance(each, Topic)}
        # A deleted topic may have come back with one partition, which would feed one worker.
        if deadlines in existing and existing[deadlines].partitions < wanted[deadlines]:
            widening = client.create_partitions({deadlines: NewPartitions(wanted[deadlines])})
            await asyncio.gather(widening, return_exceptions=True)  # Lapse works without the right
        missing = [name for name in wanted if name not in existing]
        replicas = replicas_wanted(settings, client)
        for name in missing:
            await _create(client, name, wanted[name], replicas, short_lived=name == deadlines)
        return missing


async def _create(
    client: AIOKafkaAdminClient, name: str, partitions: int, replicas: int, *, short_lived: bool
) -> None:
    # From three replicas, a write outlives one broker and goes on without one.
    durable = {"min.insync.replicas": "2"} if replicas >= 3 else {}
    config = durable | (_SHORT_LIVED if short_lived else {})
    while True:
        topic = NewTopic(name, partitions, replicas, topic_configs=config)
        [(_, code, *message)] = (await client.create_topics([topic])).topic_errors
        if code in {0, TopicAlreadyExistsError.errno}:
            return
        refusal = ": ".join(filter(None, [for_code(code).__name__, *message])).rstrip(".")
        if not (config and code in _CONFIG_REFUSED):
            raise Unavailable(
                f"Kafka refused to create the topic {name}. {refusal}. Check Lapse's rights, "
                "LAPSE_KAFKA_REPLICATION and LAPSE_KAFKA_PARTITIONS, or create it yourself."
            )
        log.warning("leaving a topic's settings to the broker", topic=name, refusal=refusal)
        config = durable if config != durable else {}
