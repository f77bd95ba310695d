"""What clients ask a broker about topics, and brokers that have no topic ids."""

import ssl
from uuid import UUID

import trustme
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


def test_an_authority_is_not_held_to_the_strict_rules_of_newer_pythons(tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    settings = Settings(database_url="postgresql://unused", kafka_ca_file=tmp_path / "ca.pem")
    for context in tls.for_brokers(settings), tls.for_https(settings):
        assert not context.verify_flags & ssl.VERIFY_X509_STRICT
        assert context.check_hostname and context.verify_mode == ssl.CERT_REQUIRED
    assert len(tls.for_brokers(settings).get_ca_certs()) == 1
