import asyncio
import secrets
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

import asyncpg
import pytest

from lapse_runtime import kafka
from lapse_runtime.store import catalog_lock
from tests.actions.driver import Driver
from tests.support.waiting import until


@asynccontextmanager
async def installed(directory, postgres_url, brokers):
    name = f"t{secrets.token_hex(5)}"
    async with asyncpg.create_pool(postgres_url, min_size=0, max_size=1) as server:
        await server.execute(f"CREATE DATABASE {name}")
        url = urlsplit(postgres_url)._replace(path=f"/{name}").geturl()
        try:
            async with Driver(directory, url, name, brokers) as fleet:
                await fleet.install()
                yield fleet
        finally:
            await server.execute(f"DROP DATABASE {name} WITH (FORCE)")
    async with kafka.admin(fleet.settings) as admin:
        await admin.delete_topics([t for t in await admin.list_topics() if t.startswith(name)])


@pytest.fixture(scope="package")
def running_fleet(tmp_path_factory, postgres_url, kafka_brokers):
    async def start(stack):
        directory = tmp_path_factory.mktemp("actions")
        fleet = await stack.enter_async_context(installed(directory, postgres_url, kafka_brokers))
        await fleet.start("producer", "worker", "worker", "worker")
        return fleet

    stack = AsyncExitStack()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        try:
            yield runner.run(start(stack))
        finally:
            runner.run(stack.aclose())


async def has_gone_quiet(db):
    """A run that is under way would leave a retry, a next slot or history to the next test."""
    await catalog_lock.wait_for_earlier_claims(db)
    had_leases = await db.fetchval("SELECT EXISTS (SELECT FROM lapse.lease)")
    return not await db.execute("DELETE FROM lapse.timer") and not had_leases


@pytest.fixture
async def shared(running_fleet, monkeypatch):
    """A producer and three workers over Kafka, with no trace of earlier tests."""
    settings = running_fleet.settings
    monkeypatch.setenv("LAPSE_NAMESPACE", settings.namespace)
    url = settings.database_url.get_secret_value()
    driver = Driver(running_fleet.directory, url, settings.namespace, settings.kafka_brokers)
    async with driver as fleet:
        await fleet.db.execute("""
            DELETE FROM call; DELETE FROM effect; DELETE FROM gate; DELETE FROM heard;
            DELETE FROM lapse.run; DELETE FROM lapse.failure""")
        yield fleet
        await fleet.db.execute("DELETE FROM lapse.definition WHERE kind = 'schedule'")
        await fleet.db.execute("DELETE FROM lapse.schedule")
        await until(lambda: has_gone_quiet(fleet.db))
    assert [each.log() for each in running_fleet.processes if each.popen.poll() is not None] == []


@pytest.fixture
async def own(tmp_path, postgres_url, kafka_brokers):
    """The same installation with nothing started, for tests that stop and kill processes."""
    async with installed(tmp_path, postgres_url, kafka_brokers) as fleet:
        yield fleet
