"""Processes wait for what they need, say so truthfully, and refuse what they cannot use."""

import asyncio
import json
import secrets
from functools import partial

import pytest

from lapse.dev import KafkaServer, PostgresServer, free_port
from lapse_runtime import kafka
from lapse_runtime.postgres.migrate import migrate
from lapse_runtime.postgres.pool import Database
from lapse_schemas import migrations
from lapse_schemas.errors import LapseError
from lapse_schemas.settings import Settings
from tests.ops.kit import DEFINITIONS, TABLES, changed_url, expect_everything_once
from tests.support.fleet import Fleet
from tests.support.waiting import until


async def says(process, check, words, status=503):
    async def is_said():
        response = await process.get("/readyz")
        return response.status_code == status and words in response.json().get(check, "")

    await until(is_said)
    assert (await process.get("/healthz")).status_code == 200


async def test_a_process_waits_for_postgresql_and_for_migrate_and_logs_no_secret(tmp_path):
    with PostgresServer(tmp_path / "postgres", {"shared_buffers": "32MB"}) as server:
        server.stop()
        async with Fleet(tmp_path, server.url) as fleet:
            token = secrets.token_hex(16)
            process = fleet.spawn("standalone", LAPSE_LOG_LEVEL="debug", LAPSE_API_TOKEN=token)
            await says(process, "postgresql", "ConnectionRefused")
            await asyncio.to_thread(server.start)
            await says(process, "postgresql", "Run `lapse migrate`")
            await fleet.migrate()
            await until(process.is_ready)

            await asyncio.to_thread(server.stop)
            await says(process, "postgresql", "ConnectionRefused")
            await asyncio.to_thread(server.start)
            await until(process.is_ready)
            await fleet.sql.execute(TABLES)
            await fleet.apply(DEFINITIONS)
            await expect_everything_once(fleet, rows=10)
            assert await process.stop() == 0

    for line in process.log().splitlines():
        assert {"event", "level", "timestamp", "instance"} <= json.loads(line).keys()
    assert (server.data / "password").read_text() not in process.log()
    assert token not in process.log()


@pytest.mark.slow
async def test_a_fleet_started_before_its_servers_comes_up_by_itself(tmp_path, kafka_brokers):
    broker = KafkaServer(tmp_path / "kafka")
    with PostgresServer(tmp_path / "postgres") as server:
        server.stop()
        async with Fleet(tmp_path, server.url, brokers=broker.brokers) as fleet:
            migration, *roles = map(fleet.spawn, ("migrate", "producer", "worker"))
            await until(lambda: migration.events("waiting for PostgreSQL"))
            await asyncio.to_thread(server.start)
            await until(lambda: migration.events("waiting for Kafka"))
            with broker:
                await until(migration.popen.poll, 0)
                for process in roles:
                    await until(process.is_ready)
                await fleet.sql.execute(TABLES)
                await fleet.apply(DEFINITIONS)
                await expect_everything_once(fleet, rows=10)


async def test_a_wrong_password_or_a_missing_kafka_shows_in_readiness(fleet):
    nowhere = f"127.0.0.1:{free_port()}"
    roles = [fleet.spawn(role, LAPSE_KAFKA_BROKERS=nowhere) for role in ("producer", "worker")]
    wrong = changed_url(fleet.environment["LAPSE_DATABASE_URL"], password="hunter2")
    locked_out = fleet.spawn("standalone", LAPSE_DATABASE_URL=wrong)
    for process in roles:
        await says(process, "degraded", f"{nowhere}: ConnectionRefused", status=200)
        await until(partial(process.metric, "lapse_kafka_degraded"), 1)
    await fleet.sql.execute(TABLES)
    await fleet.apply(DEFINITIONS.replace("[commands]", '[commands]\nmax_wait = "1s"'))
    await expect_everything_once(fleet, rows=10)
    assert "Kafka is bypassed by" in (await fleet.cli("status")).stdout
    await says(locked_out, "postgresql", "password authentication failed")
    assert [await process.stop() for process in (*roles, locked_out)] == [0, 0, 0]
    assert "hunter2" not in locked_out.log()


async def test_racing_migrations_all_succeed_and_one_does_the_work(database_url, kafka_brokers):
    namespace = f"race-{secrets.token_hex(4)}"
    settings = Settings(
        database_url=database_url,
        namespace=namespace,
        kafka_brokers=kafka_brokers,
        kafka_partitions=2,
    )
    async with Database(settings) as db:
        found = await asyncio.gather(*(migrate(db) for _ in range(6)))
    assert sorted(found) == [0] + [migrations.VERSION] * 5
    await asyncio.gather(*(kafka.ensure_topics(settings) for _ in range(6)))
    wanted = kafka.partitions_wanted(settings)
    async with kafka.admin(settings) as admin:

        async def partitions():
            ours = (topic for topic in await admin.describe_topics() if topic["topic"] in wanted)
            return {topic["topic"]: len(topic["partitions"]) for topic in ours}

        await until(partitions, wanted)
        await admin.delete_topics(list(wanted))


async def test_migrate_leaves_a_schema_of_the_users_alone(database_url):
    async with Database(Settings(database_url=database_url, namespace="public")) as db:
        await db.execute("CREATE TABLE orders ()")
        with pytest.raises(LapseError, match="Set LAPSE_NAMESPACE to a name of its own"):
            await migrate(db)


async def test_a_newer_schema_stops_running_processes_and_is_refused_by_new_ones(fleet):
    [running] = await fleet.start("standalone")
    await fleet.sql.execute("UPDATE lapse.installation SET schema_version = 99")
    await until(running.popen.poll, 1)
    refusals = [(await fleet.cli(name, expect=1)).stderr for name in ("standalone", "migrate")]
    for output in (running.log(), *refusals):
        assert "schema version 99" in output
        assert "Upgrade Lapse." in output
        assert "Traceback" not in output


async def test_a_role_that_needs_kafka_says_so_and_exits(fleet):
    refusal = await fleet.cli("worker", expect=1)
    assert "LAPSE_KAFKA_BROKERS: is required" in refusal.stderr
    assert "lapse standalone" in refusal.stderr
