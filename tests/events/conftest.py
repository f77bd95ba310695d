"""Another service's view of Kafka and of webhooks, through libraries that Lapse does not use."""

import pytest

from tests.events.outside import Endpoint, OtherService


@pytest.fixture
async def service(kafka_fleet):
    with OtherService(kafka_fleet.settings.kafka_brokers, kafka_fleet.namespace) as service:
        yield service


@pytest.fixture
async def endpoint():
    async with Endpoint() as endpoint:
        yield endpoint
