"""What clients ask a broker about topics, and brokers that have no topic ids."""

import asyncio
import ssl
import subprocess
from contextlib import closing
from uuid import UUID

import pytest
from aiokafka.protocol.metadata import MetadataRequest_v4

from lapse_producer.intake.starts import find_places
from lapse_runtime import kafka
from lapse_runtime.kafka import internals, tls, topics
from lapse_schemas.definitions import Ref
from lapse_schemas.settings import Settings
from tests.support.waiting import until


async def test_a_consumer_learns_only_of_its_own_topics_and_creates_none(kafka_fleet, service):
    settings = kafka_fleet.settings
    await until(lambda: settings.topic("commands") in service.topics())
    async with kafka.consumer(settings, None) as consumer:
        connections = internals.connections_of(consumer)
        assert await connections.force_metadata_update()
        assert not connections.cluster.topics()
        consumer.subscribe([settings.topic("commands"), service.name("missing")])
        assert await connections.force_metadata_update()
        assert connections.cluster.topics() == {settings.topic("commands")}
    assert service.name("missing") not in service.topics()


async def test_places_are_kept_without_topic_ids_and_when_a_broker_gains_them(
    kafka_fleet, monkeypatch
):
    fleet, names = kafka_fleet, [kafka_fleet.settings.topic("commands")]
    async with kafka.consumer(fleet.settings, None) as consumer:
        with_ids = await until(lambda: topics.describe(consumer, names))
        monkeypatch.setattr(topics._Describe, "_CLASSES", (MetadataRequest_v4,))
        without = await topics.describe(consumer, names)
        assert isinstance(with_ids[names[0]].id, UUID) and without[names[0]].id is None
        places = [
            await find_places(fleet.db, consumer, Ref("commands"), described)
            for described in (without, with_ids, without)
        ]
    assert len(places[0]) == 6 and places[0] == places[1] == places[2]


async def test_an_authority_made_by_plain_openssl_is_trusted(tmp_path, monkeypatch):
    """It has no key usage extension, which Python asks for by default."""

    def as_strict_as_python_3_13(usual=ssl.create_default_context):
        context = usual()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def make_certificate(name, *options):
        key = "-newkey", "rsa:2048", "-nodes", "-keyout", f"{name}.key"
        command = "openssl", "req", "-new", "-x509", "-subj", f"/CN={name}", "-out", f"{name}.pem"
        subprocess.run([*command, *key, *options], cwd=tmp_path, check=True, capture_output=True)

    async def shake_hands(context, host):
        _, writer = await asyncio.open_connection(*address, ssl=context, server_hostname=host)
        writer.transport.abort()

    def trusting(name):
        settings = Settings(database_url="postgresql://unused", kafka_ca_file=tmp_path / name)
        return tls.for_brokers(settings), tls.for_https(settings)

    monkeypatch.setattr(ssl, "create_default_context", as_strict_as_python_3_13)
    make_certificate("ca")
    make_certificate("stranger")
    signed = "-CA", "ca.pem", "-CAkey", "ca.key"
    make_certificate("broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    broker = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    broker.load_cert_chain(tmp_path / "broker.pem", tmp_path / "broker.key")
    server = await asyncio.start_server(lambda _, end: end.close(), "127.0.0.1", 0, ssl=broker)
    with closing(server):
        address = server.sockets[0].getsockname()
        for context in trusting("ca.pem"):
            await shake_hands(context, "127.0.0.1")
            with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
                await shake_hands(context, "another.test")
        for context in trusting("stranger.pem"):
            with pytest.raises(ssl.SSLCertVerificationError):
                await shake_hands(context, "127.0.0.1")
    assert len(trusting("ca.pem")[0].get_ca_certs()) == 1
