"""Private PostgreSQL and Kafka servers, for `lapse dev`, the demo and the tests."""

from lapse.dev.cache import conda_prefix
from lapse.dev.errors import DevError, KafkaUnavailable
from lapse.dev.kafka import KafkaServer
from lapse.dev.postgres import PostgresServer
from lapse.dev.server import free_port
from lapse.dev.servers import Servers, private_servers, serve

__all__ = [
    "DevError",
    "KafkaServer",
    "KafkaUnavailable",
    "PostgresServer",
    "Servers",
    "conda_prefix",
    "free_port",
    "private_servers",
    "serve",
]
