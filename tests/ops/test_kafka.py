"""Kafka as it is managed for people: TLS, logins, few rights, and several brokers."""

import asyncio
import json
from contextlib import ExitStack

import pytest
import trustme
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaConnectionError
from confluent_kafka import admin as rights
from cryptography.hazmat.primitives import serialization

from lapse.dev import KafkaServer, free_port
from lapse_runtime import kafka
from lapse_schemas.errors import Unavailable
from lapse_schemas.settings import Settings, variable
from tests.ops.brokers import another_broker
from tests.ops.kit import TABLES, doctor, expect_everything_once, set_up
from tests.support.fleet import Fleet
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PASSWORD = "hunter2=,pass"
URL = "postgresql://unused"
_LOGIN = "org.apache.kafka.common.security"


class SecureKafka(KafkaServer):
    """Anonymous users, on the plain and the one-way TLS listeners, may do anything."""

    def __init__(self, directory):
        self.ports = {name: free_port() for name in ("SSL", "MUTUAL", "SASL_SSL", "SASL_PLAINTEXT")}
        self._write_certificates(directory)
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{_LOGIN}.plain.PlainLoginModule required user_lapse="{PASSWORD}";'
            ),
            **{
                f"listener.name.{listener}.scram-sha-{bits}.sasl.jaas.config": (
                    f"{_LOGIN}.scram.ScramLoginModule required;"
                )
                for listener in ("sasl_ssl", "sasl_plaintext")
                for bits in (256, 512)
            },
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        super().__init__(directory, properties, self.ports)
        protocols = self.properties["listener.security.protocol.map"]
        self.properties["listener.security.protocol.map"] = protocols.replace(":MUTUAL", ":SSL")

    @staticmethod
    def _write_certificates(directory):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(directory / "ca.pem")
        for name, password in (("server", None), ("lapse", PASSWORD)):
            issued = authority.issue_cert("127.0.0.1", common_name=name)
            key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
            pem = key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.BestAvailableEncryption(password.encode())
                if password
                else serialization.NoEncryption(),
            )
            (directory / f"{name}.key").write_bytes(pem)
            (directory / f"{name}.crt").write_bytes(issued.cert_chain_pems[0].bytes())
            (directory / f"{name}.pem").write_bytes(pem + issued.cert_chain_pems[0].bytes())

    def admit_lapse(self):
        """Give the user `lapse` its passwords, and only the rights that the docs ask for."""
        client = rights.AdminClient({"bootstrap.servers": self.brokers})
        topic, group = rights.ResourceType.TOPIC, rights.ResourceType.GROUP
        read, write = rights.AclOperation.READ, rights.AclOperation.WRITE
        prefixed, allow = rights.ResourcePatternType.PREFIXED, rights.AclPermissionType.ALLOW
        acls = [
            rights.AclBinding(kind, "lapse.", prefixed, "User:lapse", "*", operation, allow)
            for kind, operation in ((topic, read), (topic, write), (group, read))
        ]
        for request in client.create_acls(acls).values():
            request.result()
        for mechanism in (rights.ScramMechanism.SCRAM_SHA_256, rights.ScramMechanism.SCRAM_SHA_512):
            scram = rights.ScramCredentialInfo(mechanism, 4096)
            password = rights.UserScramCredentialUpsertion("lapse", scram, PASSWORD.encode())
            client.alter_user_scram_credentials([password])["lapse"].result()

    def login(self, way, **changes):
        tls = {"kafka_ca_file": self.directory / "ca.pem"}
        user = {"kafka_username": "lapse", "kafka_password": PASSWORD}
        certificate = {
            "kafka_cert_file": self.directory / "lapse.crt",
            "kafka_key_file": self.directory / "lapse.key",
            "kafka_key_password": PASSWORD,
        }
        listener, fields = {
            "tls": ("SSL", tls),
            "mutual tls": ("MUTUAL", tls | certificate),
            "scram 512": ("SASL_SSL", tls | user),
            "scram 256": ("SASL_SSL", tls | user | {"kafka_sasl_mechanism": "SCRAM-SHA-256"}),
            "plain": ("SASL_SSL", tls | user | {"kafka_sasl_mechanism": "PLAIN"}),
            "no tls": ("SASL_PLAINTEXT", user | {"kafka_security_protocol": "SASL_PLAINTEXT"}),
        }[way]
        fields = fields | {"kafka_brokers": f"127.0.0.1:{self.ports[listener]}"} | changes
        return {field: value for field, value in fields.items() if value}


def as_environment(fields):
    return {variable(field): str(value) for field, value in fields.items()}


@pytest.fixture(scope="module")
def broker(tmp_path_factory, kafka_brokers):  # the shared one only says whether Kafka can be had
    server = SecureKafka(tmp_path_factory.mktemp("kafka"))
    try:
        server.start()
        server.admit_lapse()
        settings = Settings(database_url=URL, kafka_brokers=server.brokers, kafka_partitions=6)
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(kafka.ensure_topics(settings))
        yield server
    finally:
        server.kill()


@pytest.mark.parametrize("way", ["tls", "mutual tls", "scram 512", "scram 256", "plain", "no tls"])
async def test_each_login_can_write_and_read(broker, way):
    settings = Settings(database_url=URL, **broker.login(way))
    topic = settings.topic("dead-letters")
    async with kafka.producer(settings) as producer, kafka.consumer(settings, None) as consumer:
        await producer.send_and_wait(topic, way.encode())
        consumer.subscribe([topic])
        async with asyncio.timeout(60):
            while (await consumer.getone()).value != way.encode():
                pass


async def test_the_main_job_runs_on_given_topics_without_admin_rights(
    broker, tmp_path, database_url
):
    async with Fleet(tmp_path, database_url) as fleet:
        fleet.environment |= as_environment(broker.login("plain"))
        await fleet.sql.execute(TABLES)
        await set_up(fleet)
        # It would like more partitions than it was given, and may not add them.
        processes = await fleet.start(
            "producer", LAPSE_LOG_LEVEL="debug", LAPSE_KAFKA_PARTITIONS="9"
        )
        processes += await fleet.start("worker", **as_environment(broker.login("scram 256")))
        await expect_everything_once(fleet)
        command = {"op": "set", "key": "command", "action": "report", "at": "2020-01-01T00:00:00Z"}
        async with kafka.producer(Settings(database_url=URL, **broker.login("tls"))) as producer:
            await producer.send_and_wait("lapse.commands", json.dumps(command).encode())
        await fleet.until("SELECT count(*) FROM report WHERE key = 'command'", 1)
        assert await doctor(fleet, expect=0) == {}
        assert [await process.stop() for process in processes] == [0, 0]
        assert not any("hunter2" in process.log() for process in processes)

        refusal = await fleet.cli("migrate", expect=1, LAPSE_NAMESPACE="other")
        assert "refused to create the topic other." in refusal.stderr


@pytest.mark.parametrize(
    ("way", "changes", "cure"),
    [
        ("scram 512", {"kafka_password": "hunter3"}, "Check LAPSE_KAFKA_USERNAME"),
        ("no tls", {"kafka_sasl_mechanism": "plain"}, "Set LAPSE_KAFKA_SASL_MECHANISM"),
        ("plain", {"kafka_ca_file": None}, "set LAPSE_KAFKA_CA_FILE"),
        ("tls", {"kafka_ca_file": None}, "Check LAPSE_KAFKA_SECURITY_PROTOCOL"),
        ("mutual tls", {"kafka_cert_file": None, "kafka_key_file": None}, "LAPSE_KAFKA_CERT_FILE"),
    ],
)
async def test_a_failed_login_names_its_cure(broker, way, changes, cure):
    with pytest.raises((Unavailable, KafkaConnectionError), match=cure) as refusal:
        await kafka.ensure_topics(Settings(database_url=URL, **broker.login(way, **changes)))
    assert "hunter" not in str(refusal.value)


async def test_topics_get_three_replicas_on_three_brokers_unless_told_otherwise(broker, tmp_path):
    def settings(namespace, **fields):
        return Settings(
            database_url=URL, kafka_brokers=broker.brokers, namespace=namespace, **fields
        )

    async def layout(namespace, **fields):
        await kafka.ensure_topics(settings(namespace, **fields))
        topic = f"{namespace}.commands"

        async def described():
            return [each for each in await admin.describe_topics() if each["topic"] == topic]

        [found] = await until(described)
        wanted = ConfigResource(ConfigResourceType.TOPIC, topic, {"min.insync.replicas": None})

        async def least_in_sync():
            [response] = await admin.describe_configs([wanted])
            return response.to_object()["resources"][0]["config_entries"]

        [entry] = await until(least_in_sync)
        return {len(each["replicas"]) for each in found["partitions"]}, entry["config_value"]

    with pytest.raises(Unavailable, match="LAPSE_KAFKA_REPLICATION"):
        await kafka.ensure_topics(settings("early", kafka_replication=3))
    with ExitStack() as stack:
        others = [another_broker(broker, tmp_path, number) for number in (2, 3)]
        for other in others:
            stack.callback(other.kill)
            other.launch()
        for other in others:
            other.wait_until_ready()
        async with kafka.admin(settings("any")) as admin:
            assert await layout("usual") == ({3}, "2")
            assert await layout("thrifty", kafka_replication=2) == ({2}, "1")
