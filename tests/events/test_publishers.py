"""Events as Spring Kafka and Debezium really write them."""

import asyncio
import hashlib
import re
import secrets
import subprocess
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from lapse.dev import PostgresServer, tools
from tests.events.outside import ROOT, OtherService
from tests.support.fleet import Fleet
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

HERE = Path(__file__).with_name("publishers")
TABLES = """
CREATE TABLE orders (id text PRIMARY KEY, pay_by timestamp);
CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text,
                     aggregateid text, type text, payload jsonb);
"""
CHANGES = """
INSERT INTO orders VALUES ('paid', '2090-01-31 18:00'), ('unpaid', '2090-01-31 18:00');
DELETE FROM orders WHERE id = 'paid';
INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES
    ('order', 'paid', 'OrderCreated', '{"payBy": "2090-01-31T09:00:00Z"}'),
    ('order', 'paid', 'OrderPaid', '{}'),
    ('order', 'unpaid', 'OrderCreated', '{"payBy": "2090-01-31T09:00:00Z"}');
"""
DEBEZIUM = """
name=shop
connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
database.hostname={url.hostname}
database.port={url.port}
database.user={url.username}
database.password={url.password}
database.dbname=postgres
topic.prefix={namespace}
table.include.list=public.orders,public.outbox
snapshot.mode=no_data
transforms=outbox
transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
transforms.outbox.table.fields.additional.placement=type:header:eventType
transforms.outbox.route.topic.replacement={namespace}.outbox.event.order
transforms.outbox.predicate=isOutbox
predicates=isOutbox
predicates.isOutbox.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
predicates.isOutbox.pattern=.*public.outbox
"""
SUBSCRIPTIONS = """
[subscription.local-time]
topics      = ["{0}.spring"]
action      = "local_time"
key         = "kafka.key"
set_when    = "ends_with(kafka.headers.__TypeId__, 'OrderCreated')"
cancel_when = "ends_with(kafka.headers.__TypeId__, 'OrderPaid')"
at          = "payBy"
zone        = "Asia/Seoul"
payload     = "total"

[subscription.instant]
topics      = ["{0}.spring"]
action      = "instant"
key         = "kafka.key"
cancel_when = "method"
at          = "shipBy"
unit        = "s"

[subscription.changes]
topics      = ["{0}.public.orders"]
action      = "changes"
key         = "kafka.key.id"
cancel_when = "op == 'd'"
at          = "after.pay_by"
unit        = "us"
zone        = "Asia/Seoul"
numbers     = "local"
"""
ACTIONS = ["cancel_order", "changes", "instant", "local_time"]


def libraries():
    pom = (HERE / "pom.xml").read_text()
    name = f"publishers-{hashlib.sha256(pom.encode()).hexdigest()[:12]}"
    return tools.maven_libraries(name, "Spring Kafka and Debezium", pom)


async def test_spring_kafka_and_debezium_set_and_cancel_timers(tmp_path, kafka_brokers):
    namespace, classes = f"t{secrets.token_hex(5)}", await asyncio.to_thread(libraries) / "*"
    page = (ROOT / "docs/events.md").read_text()
    outbox = re.search(r"```toml\n(\[subscription.outbox].*?)```", page, re.S)[1]
    definitions = SUBSCRIPTIONS.format(namespace) + outbox.replace('["', f'["{namespace}.')
    definitions += "".join(f'[action.{name}]\nsql = "SELECT 1"\n' for name in ACTIONS)
    with (
        PostgresServer(tmp_path / "postgres", {"wal_level": "logical"}) as server,
        OtherService(kafka_brokers, namespace) as service,
    ):
        for topic in "spring", "public.orders", "outbox.event.order":
            await service.create(topic)
        properties = tmp_path / "debezium.properties"
        properties.write_text(DEBEZIUM.format(url=urlsplit(server.url), namespace=namespace))
        async with Fleet(tmp_path, server.url, namespace, kafka_brokers) as fleet:
            await fleet.migrate()
            await fleet.sql.execute(TABLES)
            await fleet.apply(definitions)
            fleet.spawn("standalone")
            java = [tools.java(), "-XX:TieredStopAtLevel=1", "-cp", classes]
            arguments = [kafka_brokers, service.name("spring"), properties]
            publishers = subprocess.Popen([*java, HERE / "Publishers.java", *arguments])

            def is_streaming():
                assert publishers.poll() is None
                return fleet.sql.fetchval(
                    "SELECT true FROM pg_stat_replication WHERE sent_lsn > '0/0'"
                )

            try:
                await until(is_streaming, patience=240)
                await fleet.sql.execute(CHANGES)
                unpaid = f"SELECT count(*) FROM {namespace}.timer WHERE key = 'unpaid'"
                await fleet.until(unpaid, len(ACTIONS))
                await fleet.until(f"SELECT count(*) FROM {namespace}.timer", len(ACTIONS))
            finally:
                publishers.kill()
                publishers.wait()
            timers = await fleet.sql.fetch(f"SELECT * FROM {namespace}.timer ORDER BY action")
            assert {each["due_at"] for each in timers} == {datetime.fromisoformat("2090-01-31T09Z")}
            assert timers[-1]["payload"] == "19.90"
            assert not await fleet.sql.fetch(f"SELECT FROM {namespace}.refused_record")
        for topic in [name for name in service.topics() if name.startswith(namespace)]:
            await service.delete(topic.removeprefix(f"{namespace}."))
