"""What managed brokers do: tokens, rules for topics, and compaction."""

import asyncio
import base64
import json
import os
import time
from pathlib import Path

import pytest
from aiohttp import web
from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError
from aiokafka.record.memory_records import MemoryRecords

from lapse.dev import KafkaServer, free_port, tools
from lapse_runtime import kafka
from lapse_schemas.errors import Unavailable
from lapse_schemas.settings import Settings
from tests.events.outside import OtherService
from tests.ops.kit import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

URL = "postgresql://unused"
TOKEN_PORT = free_port()
LISTENER = "listener.name.sasl_plaintext"


@pytest.fixture(scope="module")
def broker(tmp_path_factory, kafka_brokers):
    """It takes unsigned tokens, and ends each connection after three seconds."""
    folder = tmp_path_factory.mktemp("kafka")
    policy = Path(__file__).with_name("StrictPolicy.java")
    run(tools.java().with_name("javac"), "-cp", tools.kafka_libraries() / "*", "-d", folder, policy)
    login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{LISTENER}.oauthbearer.sasl.jaas.config": f"{login} required;",
        f"{LISTENER}.oauthbearer.connections.max.reauth.ms": "3000",
        "create.topic.policy.class.name": "StrictPolicy",
        "log.cleaner.backoff.ms": "100",
    }
    server = KafkaServer(folder, properties, {"SASL_PLAINTEXT": TOKEN_PORT})
    server._java[-1] = f"{server._java[-1]}{os.pathsep}{folder}"
    try:
        server.start()
        yield server
    finally:
        server.kill()


def token(seconds=60):
    def part(fields):
        return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")

    return f"{part({'alg': 'none'})}.{part({'sub': 'lapse', 'exp': time.time() + seconds})}."


def token_with_expiry():
    return token(), 0


async def expired_token():
    return token(-60)


def with_tokens(**fields):
    return Settings(
        database_url=URL,
        kafka_brokers=f"127.0.0.1:{TOKEN_PORT}",
        kafka_security_protocol="sasl_plaintext",
        **{f"kafka_oauth_{name}": value for name, value in fields.items()},
    )


async def test_client_credentials_log_in_and_outlast_their_tokens(broker):
    issued = []

    async def issue(request):
        login = base64.b64decode(request.headers["authorization"].split()[1])
        form = dict(await request.post())
        if (login, form) != (
            b"lapse:hunter%2B2",
            {"grant_type": "client_credentials", "scope": "k"},
        ):
            return web.json_response({"error": "invalid_client"}, status=401)
        issued.append(token())
        return web.json_response({"access_token": issued[-1], "expires_in": "2"})

    issuer = web.ServerRunner(web.Server(issue))
    await issuer.setup()
    await web.TCPSite(issuer, "127.0.0.1", 0).start()
    client = {"token_url": f"http://127.0.0.1:{issuer.addresses[0][1]}/", "client_id": "lapse"}
    settings = with_tokens(**client, client_secret="hunter+2", scope="k", extensions="pool=1")
    try:
        with pytest.raises(Unavailable, match=r"401 invalid_client.*LAPSE_KAFKA_OAUTH") as refusal:
            await kafka.ensure_topics(with_tokens(**client, client_secret="hunter3"))
        assert "hunter" not in str(refusal.value)
        await kafka.ensure_topics(settings)
        topic = settings.topic("dead-letters")
        async with kafka.producer(settings) as producer, kafka.consumer(settings, None) as consumer:
            consumer.subscribe([topic])
            enough = len(issued) + 2
            while len(issued) < enough:
                sent = await producer.send_and_wait(topic, b"x")
                while (await consumer.getone()).offset < sent.offset:
                    pass
    finally:
        await issuer.cleanup()


async def test_a_users_function_logs_in_or_is_told_why_not(broker):
    await kafka.ensure_topics(with_tokens(function=f"{__name__}:token_with_expiry"))
    with pytest.raises(Unavailable, match="does not accept the token"):
        await kafka.ensure_topics(with_tokens(function=f"{__name__}:expired_token"))
    with pytest.raises(KafkaConnectionError, match="FUNCTION raised TypeError"):
        await kafka.ensure_topics(with_tokens(function="math:sqrt"))


async def test_topics_are_made_within_a_policy_and_its_refusal_is_quoted(broker):
    fields = {"database_url": URL, "kafka_brokers": broker.brokers}
    assert "plan.deadlines" in await kafka.ensure_topics(Settings(**fields, namespace="plan"))
    with pytest.raises(Unavailable, match="This plan allows 20 partitions"):
        await kafka.ensure_topics(Settings(**fields, namespace="wide", kafka_partitions=21))


async def test_an_empty_control_batch_is_read_past(broker):
    def has_empty_control_batch():
        for segment in (broker.data / "shop.compacted-0").glob("*.log"):
            batches = MemoryRecords(segment.read_bytes() if segment.exists() else b"")
            while batch := batches.next_batch():
                if batch.is_control_batch and next(batch, None) is None:
                    return True
        return False

    eager = {"delete_retention_ms": 1, "min_cleanable_dirty_ratio": 0}
    with OtherService(broker.brokers, "shop") as service:
        await service.create("compacted", cleanup_policy="compact", **eager)
        service.configure("compacted", "segment.ms", 1)
        fenced = service.new_producer(transactional_id="shop")
        fenced.init_transactions(60)
        fenced.begin_transaction()
        service.send("compacted", "aborted", producer=fenced)
        service.new_producer(transactional_id="shop").init_transactions(60)
        while not has_empty_control_batch():
            service.send("compacted", "filler")
            await asyncio.sleep(0.2)
        service.send("compacted", "last", key="other")

    settings = Settings(database_url=URL, kafka_brokers=broker.brokers)
    async with kafka.consumer(settings, None, isolation_level="read_committed") as consumer:
        consumer.assign([TopicPartition("shop.compacted", 0)])
        while (value := (await consumer.getone()).value) != b'"last"':
            assert value == b'"filler"'
