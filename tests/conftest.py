"""Real servers for the tests.

A run starts one PostgreSQL and one Kafka, which all its workers share. To skip the start-up, leave
`lapse dev --dir DIR` running and set LAPSE_TEST_SERVERS=DIR.
"""

import asyncio
import os
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest
from dotenv import dotenv_values

from lapse.dev import DevError, private_servers

pytest_plugins = ["tests.support.fixtures"]

SERVERS = pytest.StashKey[dict]()


def shared_servers(config):
    """The servers' settings. They start on first use, or before the first xdist worker."""
    if hasattr(config, "workerinput"):
        return config.workerinput["servers"]
    if SERVERS not in config.stash:
        try:
            config.stash[SERVERS] = running_servers() or start_servers(config)
        except DevError as error:
            pytest.exit(str(error), returncode=pytest.ExitCode.INTERNAL_ERROR)
    return config.stash[SERVERS]


def running_servers():
    if not (directory := os.environ.get("LAPSE_TEST_SERVERS")):
        return None
    if not (settings := dotenv_values(Path(directory, "env"))):
        raise DevError(f"LAPSE_TEST_SERVERS is set, but `lapse dev --dir {directory}` is not up.")
    return dict(settings)


def start_servers(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="lapse-tests-"))
    servers = stack.enter_context(private_servers(Path(directory), require_kafka=False))
    for server in servers:
        stack.callback(server.kill)  # the data is thrown away, so a clean shutdown is wasted
    return {**servers.environment, "kafka_problem": servers.kafka_problem}


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["servers"] = shared_servers(node.config)


def pytest_terminal_summary(terminalreporter, config):
    if problem := config.stash.get(SERVERS, {}).get("kafka_problem"):
        terminalreporter.section("KAFKA WAS NOT TESTED", red=True, bold=True)
        terminalreporter.line(problem)


@pytest.fixture(scope="session")
def postgres_url(pytestconfig):
    """The superuser's URL of the shared PostgreSQL."""
    return shared_servers(pytestconfig)["LAPSE_DATABASE_URL"]


@pytest.fixture(scope="session")
def kafka_brokers(pytestconfig):
    """The address of the shared Kafka."""
    servers = shared_servers(pytestconfig)
    if problem := servers.get("kafka_problem"):
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(problem, pytrace=False)
        pytest.skip("Kafka could not be fetched")
    return servers["LAPSE_KAFKA_BROKERS"]


@pytest.fixture
def database_url(postgres_url):
    """A new, empty database."""

    async def execute(statement):
        connection = await asyncpg.connect(postgres_url)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    name = f"test_{uuid.uuid4().hex}"
    # With a loop factory, the runner leaves the test's own event loop alone.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(execute(f"CREATE DATABASE {name}"))
        yield urlsplit(postgres_url)._replace(path=f"/{name}").geturl()
        runner.run(execute(f"DROP DATABASE {name} WITH (FORCE)"))
