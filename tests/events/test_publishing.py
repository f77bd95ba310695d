import json
from datetime import datetime

from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event

from tests.events.outside import check_contract


async def test_each_committed_expiry_is_one_cloudevent_on_javas_partition(kafka_fleet, service):
    fleet, schema = kafka_fleet, kafka_fleet.namespace
    await service.create("expired", partitions=7)
    await service.create("by-java", partitions=7)
    await service.create("small", max_message_bytes=2_000)
    await fleet.sql.execute("""
        CREATE TABLE coupon (code text PRIMARY KEY, expires_at timestamptz, worth numeric,
                             is_used boolean DEFAULT false,
                             CHECK (NOT (is_used AND code = 'stuck')));
        INSERT INTO coupon SELECT repeat('쿠', n % 5) || n, now(), 0.10000000000000000001
        FROM generate_series(1, 500) n;
        INSERT INTO coupon VALUES ('stuck', now(), 1)""")
    await fleet.apply(f"""
        [expiry.coupons]
        table = "coupon"
        deadline = "expires_at"
        where = "NOT is_used"
        set = "is_used = true"
        columns = ["worth"]
        action = "coupon.expired"
        retries = 0
        [action."coupon.expired"]
        publish = "{schema}.expired"
        [action.deliver]
        publish = "{schema}.small"
        retries = 0
        """)
    await fleet.sql.execute(f"""
        SELECT {schema}.set_timer(n::text, 'deliver', now(),
                                  to_jsonb(repeat('x', CASE n WHEN 7 THEN 5000 ELSE 500 END)))
        FROM generate_series(1, 20) n""")
    await fleet.start("standalone")

    records = await service.receive("expired", 500)
    used = dict(await fleet.sql.fetch("SELECT code, expires_at FROM coupon WHERE is_used"))
    assert sorted(record.key().decode() for record in records) == sorted(used)
    assert len({dict(record.headers())["ce_id"] for record in records}) == 500
    for record in records:
        service.producer.produce(service.name("by-java"), b"", record.key())
    service.producer.flush()
    javas = {record.key(): record.partition() for record in await service.receive("by-java", 500)}
    assert {record.key(): record.partition() for record in records} == javas

    record = records[0]
    headers = dict(record.headers())
    check_contract("event-headers", {name: text.decode() for name, text in headers.items()})
    event = from_kafka_event(KafkaMessage(headers, record.key(), record.value()))
    assert event.get_type() == "coupon.expired"
    assert event.get_source() == f"/{schema}/expiry/coupons"
    assert datetime.fromisoformat(headers["ce_time"].decode()) == used[record.key().decode()]
    assert record.value() == b'{"worth": 0.10000000000000000001}'

    # One event is too large for its topic, and fails alone.
    delivered = await service.receive("small", 19)
    assert {json.loads(record.value()) for record in delivered} == {"x" * 500}
    await fleet.until(f"SELECT array_agg(key ORDER BY key) FROM {schema}.failure", ["7", "stuck"])
    assert len(service.received("expired")) == 500
