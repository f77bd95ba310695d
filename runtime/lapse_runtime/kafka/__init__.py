"""Kafka clients and their login. Only this package may use aiokafka's private names."""

from lapse_runtime.kafka.clients import REQUEST_TIMEOUT, admin, consumer, producer
from lapse_runtime.kafka.creation import ensure_topics, partitions_wanted, replicas_wanted

__all__ = [
    "REQUEST_TIMEOUT",
    "admin",
    "consumer",
    "ensure_topics",
    "partitions_wanted",
    "producer",
    "replicas_wanted",
]
