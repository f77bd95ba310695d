"""A short selection of the scenarios. `make chaos` runs them all, and holds them to time limits."""

import pytest

from lapse.dev import private_servers
from tests.chaos.scenarios import SCENARIOS
from tests.chaos.soak import soak

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def servers(tmp_path_factory, kafka_brokers):
    """Servers that may be crashed. The shared Kafka only says whether there can be one."""
    with private_servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers
        for server in servers:
            server.kill()


async def assert_holds(scenario, servers, directory):
    result = await scenario.run(servers, directory, seed=1)
    assert scenario.failures(result) == []
    assert result.verdict.deadlines > 1_000


@pytest.mark.parametrize("name", ["worker-killed", "workers-frozen", "link-silent"])
async def test_the_promises_hold(name, servers, tmp_path):
    await assert_holds(SCENARIOS[name], servers, tmp_path)


async def test_the_promises_hold_through_random_faults(servers, tmp_path):
    await assert_holds(soak(count=12, deadlines=30_000), servers, tmp_path)


@pytest.mark.parametrize("name", ["without-the-guard", "without-resending"])
async def test_the_checker_catches_a_sabotaged_fleet(name, servers, tmp_path):
    await assert_holds(SCENARIOS[name], servers, tmp_path)
