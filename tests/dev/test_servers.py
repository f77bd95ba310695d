import asyncpg
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from lapse.dev import (
    DevError,
    KafkaServer,
    KafkaUnavailable,
    PostgresServer,
    private_servers,
    tools,
)


async def query(url, statement):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(statement)
    finally:
        await connection.close()


async def test_each_test_gets_an_empty_durable_utf8_database(database_url):
    assert await query(database_url, "SELECT count(*) FROM pg_stat_user_tables") == 0
    assert await query(database_url, "SHOW server_encoding") == "UTF8"
    assert await query(database_url, "SHOW fsync") == "on"


async def test_postgres_wants_its_password(postgres_url):
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect(postgres_url, password="wrong")


async def test_postgres_recovers_from_a_crash_in_a_private_folder(tmp_path):
    tmp_path.chmod(0o700)
    with PostgresServer(tmp_path / "with space", {"work_mem": "7MB"}) as server:
        url = server.url
        await query(url, "CREATE TABLE kept AS SELECT 42 AS n")
        server.kill()
        with pytest.raises(ConnectionRefusedError):
            await query(url, "SELECT 1")
        server.start()
        assert await query(url, "SELECT n FROM kept") == 42
        assert await query(url, "SHOW work_mem") == "7MB"
        assert "automatic recovery" in server.log.read_text()


def test_a_failed_start_quotes_the_log(tmp_path):
    with pytest.raises(DevError, match='unrecognized configuration parameter "wrok_mem"'):
        PostgresServer(tmp_path, {"wrok_mem": "7MB"}).start()


@pytest.mark.slow
@pytest.mark.usefixtures("kafka_brokers")
async def test_kafka_recovers_from_a_crash(tmp_path):
    with KafkaServer(tmp_path / "with space") as server:
        brokers = server.brokers
        async with AIOKafkaProducer(bootstrap_servers=brokers, acks="all") as producer:
            await producer.send_and_wait("kept", b"42")
        server.kill()
        server.start()
        async with AIOKafkaConsumer(
            "kept", bootstrap_servers=brokers, auto_offset_reset="earliest"
        ) as consumer:
            assert (await consumer.getone()).value == b"42"


async def test_postgres_can_run_alone_when_kafka_cannot_be_fetched(tmp_path, monkeypatch):
    def offline():
        raise DevError("No network.")

    monkeypatch.setattr(tools, "java", offline)
    with pytest.raises(KafkaUnavailable, match="No network"), private_servers(tmp_path):
        pass
    with private_servers(tmp_path, require_kafka=False) as servers:
        assert "No network" in servers.kafka_problem
        assert list(servers.environment) == ["LAPSE_DATABASE_URL"]
        assert await query(servers.postgres.url, "SELECT 1") == 1
        with pytest.raises(DevError, match="already running"), private_servers(tmp_path):
            pass
