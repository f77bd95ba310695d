"""Fixtures that give a test its own installation of Lapse."""

import secrets

import pytest

from lapse_runtime import kafka
from tests.support.fleet import Fleet


@pytest.fixture
async def fleet(tmp_path, database_url):
    """Migrated, in the namespace `lapse`, without Kafka. Start `standalone` on it."""
    async with Fleet(tmp_path, database_url) as fleet:
        await fleet.migrate()
        yield fleet


@pytest.fixture
async def kafka_fleet(tmp_path, database_url, kafka_brokers):
    """Migrated, with Kafka. Its schema and topics are named after `fleet.namespace`."""
    namespace = f"t{secrets.token_hex(5)}"
    async with Fleet(tmp_path, database_url, namespace, kafka_brokers) as fleet:
        await fleet.migrate()
        yield fleet
    async with kafka.admin(fleet.settings) as admin:
        ours = [topic for topic in await admin.list_topics() if topic.startswith(namespace)]
        await admin.delete_topics(ours)
