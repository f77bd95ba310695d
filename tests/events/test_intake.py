import json
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
from cloudevents.core.bindings.kafka import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tests.support.waiting import until

PAST, LATER, LATEST = "2020-01-01T00:00:00Z", "2090-01-01T00:00:00Z", "2091-01-01T00:00:00Z"

ACTIONS = """
[action.count]
sql = "INSERT INTO fired VALUES (:key)"
[action.private]
sql = "INSERT INTO fired VALUES ('private')"
[commands]
allow = ["count"]
"""
ORDERS = """
[subscription.orders]
topics = ["{0}.orders", "{0}.payments"]
key = "order_id"
set_when = "type == 'order.created'"
at = "pay_by"
cancel_when = "type == 'order.paid'"
payload = "{{total: total}}"
action = "count"
"""


@pytest.fixture
async def fleet(kafka_fleet):
    await kafka_fleet.sql.execute("CREATE TABLE fired (key text)")
    await kafka_fleet.apply(ACTIONS)
    return kafka_fleet


def set_(key, at=LATER, **more):
    return {"op": "set", "key": key, "action": "count", "at": at} | more


def cancel(key):
    return {"op": "cancel", "key": key, "action": "count"}


def created(order, at=LATER):
    return {"type": "order.created", "order_id": order, "pay_by": at, "total": 9.5}


def paid(order):
    return {"type": "order.paid", "order_id": order}


async def timers(fleet):
    rows = await fleet.sql.fetch(f"SELECT key, due_at FROM {fleet.namespace}.timer")
    return {key: f"{due_at:%Y-%m-%dT%H:%M:%SZ}" for key, due_at in rows}


async def expect(fleet, waiting):
    await until(lambda: timers(fleet), waiting)


async def fired(fleet):
    return sorted(key for [key] in await fleet.sql.fetch("SELECT key FROM fired"))


def send_cloudevent(service, topic, encode, id, data, type="command"):
    message = encode(CloudEvent({"id": id, "source": "/shop", "type": type}, data))
    service.send(topic, message.value, headers=message.headers)


async def test_commands_are_taken_as_real_services_send_them(fleet, service):
    await fleet.start("standalone")
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        compressing = service.new_producer(compression_type=codec)
        service.send("commands", set_(codec, payload="x" * 5_000), producer=compressing)
    transactional = service.new_producer(transactional_id=fleet.namespace)
    transactional.init_transactions(30)
    for key, end in ("aborted", "abort_transaction"), ("committed", "commit_transaction"):
        transactional.begin_transaction()
        service.send("commands", set_(key), producer=transactional)
        getattr(transactional, end)(30)
    send_cloudevent(service, "commands", to_binary_event, "1", set_("binary"))
    send_cloudevent(service, "commands", to_structured_event, "2", set_("structured"))
    exact = json.dumps(set_(17, "2090-01-01 09:00:00+09", payload=0.5)).replace(
        "0.5", "1." + "1" * 30
    )
    service.send("commands", exact.encode())

    keys = [*codecs, "committed", "binary", "structured", "17"]
    await expect(fleet, dict.fromkeys(keys, LATER))
    payload = f"SELECT payload::text FROM {fleet.namespace}.timer WHERE key = '17'"
    assert await fleet.sql.fetchval(payload) == "1." + "1" * 30


async def test_bad_records_stop_nothing_and_wait_for_the_dead_letter_topic(fleet, service):
    def with_payload(text):
        return json.dumps(set_("bad", payload=0.5)).replace("0.5", text).encode()

    bad = [
        (b"\xff\x00junk", "unreadable"),
        (None, "unreadable"),
        (set_("bad", action="private"), "forbidden"),
        (set_("bad", "2090-01-01T00:00:00"), "invalid"),
        (set_("b\0d"), "invalid"),
        (set_("bad", payload={"a": "\0"}), "invalid"),
        (with_payload("1e-999999"), "invalid"),  # only PostgreSQL finds fault with it
        (set_("bad", payload="x" * 300_000), "too_large"),
        (with_payload("[" * 70 + "]" * 70), "too_deep"),
        (with_payload("[" * 100_000 + "]" * 100_000), "too_deep"),
    ]
    service.configure("dead-letters", "max.message.bytes", 100)
    [process] = await fleet.start("standalone")
    service.send("commands", set_("first"), *(value for value, _ in bad), set_("last"))
    await expect(fleet, {"first": LATER, "last": LATER})
    trouble = f"SELECT error FROM {fleet.namespace}.broken WHERE subject LIKE '%.dead-letters'"
    assert "MessageSizeTooLarge" in await fleet.until(trouble)

    service.configure("dead-letters", "max.message.bytes", 1_000_000)
    letters = sorted(await service.dead_letters(len(bad)), key=lambda letter: letter["offset"])
    assert [letter["reason"] for letter in letters] == [reason for _, reason in bad]
    assert [letter["offset"] for letter in letters] == list(range(1, len(bad) + 1))
    assert letters[0]["value"] == "\\xff\0junk"
    assert letters[0]["topic"] == service.name("commands")
    assert [letter["truncated"] for letter in letters[6:8]] == [False, True]
    counted = process.metric(
        "lapse_dead_letters_total", topic=letters[0]["topic"], reason="invalid"
    )
    assert await counted == 4
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.dead_letter", 0)


async def test_duplicates_replays_and_a_recreated_topic_fire_nothing_twice(fleet, service):
    [process] = await fleet.start("standalone")
    history = [set_("once", PAST), set_("revived"), cancel("revived"), set_("revived")]
    history += [set_("moved"), set_("moved", LATEST), set_("moved")]
    service.send("commands", *history)
    waiting = {"revived": LATER, "moved": LATER}
    await until(lambda: fired(fleet), ["once"])
    await expect(fleet, waiting)

    service.send("commands", set_("once", PAST), cancel("once"), set_("once", PAST))
    send_cloudevent(service, "commands", to_binary_event, "1", set_("dropped"))
    service.send("commands", cancel("dropped"))
    send_cloudevent(service, "commands", to_structured_event, "1", set_("dropped"))
    service.send("commands", set_("by hand"))
    await expect(fleet, waiting | {"by hand": LATER})

    # A replay would undo this.
    await fleet.sql.execute(f"SELECT {fleet.namespace}.cancel_timer('by hand', 'count')")
    assert await process.stop() == 0
    starts = [TopicPartition(service.name("commands"), each, 0) for each in range(6)]
    group = ConsumerGroupTopicPartitions(service.name("commands"), starts)
    service.admin.alter_consumer_group_offsets([group])[group.group_id].result()
    await fleet.start("standalone")
    service.send("commands", set_("after replay"))
    waiting["after replay"] = LATER
    await expect(fleet, waiting)

    # The database loses its last commit, as in a fail-over, and no further record comes.
    await fleet.sql.execute(f"""
        SELECT {fleet.namespace}.cancel_timer('after replay', 'count');
        DELETE FROM {fleet.namespace}.event_memory WHERE key = 'after replay';
        UPDATE {fleet.namespace}.stream SET next_offset = next_offset - 1 WHERE next_offset > 0""")
    await expect(fleet, waiting)

    # The new topic soon has more records than the old, so its offsets give nothing away.
    await service.delete("commands")
    await service.create("commands", partitions=6)
    new = [f"new {n}" for n in range(50)]
    service.send("commands", *map(set_, new), *history, set_("once", "2020-01-02T00:00:00Z"))
    await until(lambda: fired(fleet), ["once", "once"])
    await expect(fleet, waiting | dict.fromkeys(new, LATER))
    dues = await fleet.sql.fetch(f"SELECT due_at FROM {fleet.namespace}.history ORDER BY 1")
    assert [due.day for [due] in dues] == [1, 2]


async def test_a_subscription_starts_at_its_apply_and_orders_events_across_topics(fleet, service):
    schema, orders = fleet.namespace, ORDERS.format(fleet.namespace)
    await service.create("orders", partitions=2)
    service.send("orders", created("before"))
    await fleet.apply(ACTIONS + orders)
    service.send("orders", created(1), {"type": "order.viewed"}, None)
    await fleet.apply(ACTIONS + orders + 'description = "An edit moves no starting point."')
    [process] = await fleet.start("standalone")
    await expect(fleet, {"1": LATER})
    assert await fleet.sql.fetchval(f"SELECT payload FROM {schema}.timer") == '{"total": 9.5}'
    assert "payments does not exist" in await fleet.until(f"SELECT error FROM {schema}.broken")
    assert service.name("payments") not in service.topics()

    await service.create("payments")
    now = int(time.time() * 1000)
    service.send("payments", paid(2), paid(3), paid(4), paid(1), timestamp=now)
    await expect(fleet, {})
    for order, stamp in (2, now - 1), (3, now), (4, now + 1):
        service.send("orders", created(order), timestamp=stamp)
    await expect(fleet, {"4": LATER})
    await fleet.until(f"SELECT count(*) FROM {schema}.broken", 0)

    await fleet.apply(ACTIONS + orders + "enabled = false")
    service.send("orders", created(5))
    service.send("commands", set_("while paused"))
    await expect(fleet, {"4": LATER, "while paused": LATER})
    await fleet.apply(ACTIONS + orders)
    await expect(fleet, {"4": LATER, "while paused": LATER, "5": LATER})

    await service.delete("payments")
    await fleet.until(f"SELECT count(*) FROM {schema}.broken", 1)
    service.send("orders", created(6, "soon"))
    [letter] = await service.dead_letters(1)
    assert (letter["definition"], letter["reason"]) == ("subscription.orders", "invalid")
    assert service.name("payments") not in service.topics()
    lag = f'lapse_consumer_lag_records{{topic="{service.name("orders")}"}} 0.0'
    assert lag in (await process.get("/metrics")).text

    await fleet.apply(ACTIONS, prune=True)
    assert await fleet.sql.fetchval(f"SELECT array_agg(definition) FROM {schema}.feed") == [
        "commands"
    ]


async def test_after_counts_from_the_record_and_memory_ends_with_its_window(fleet, service):
    await service.create("carts")
    await fleet.start("standalone", LAPSE_EVENT_MEMORY="1s")
    await fleet.apply(f"""{ACTIONS}
        [subscription.carts]
        topics = ["{service.name("carts")}"]
        key = "cart"
        after = "1h"
        action = "count"
        """)
    stamp = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    service.send("carts", {"cart": 1}, timestamp=int(stamp.timestamp()) * 1000)
    service.send("carts", {"cart": 1}, timestamp=int(stamp.timestamp() + 60) * 1000)
    service.send("carts", {"cart": 2}, timestamp=int(stamp.timestamp()) * 1000)
    service.send("commands", set_("forgotten", PAST))
    await until(lambda: fired(fleet), ["forgotten"])
    await expect(fleet, dict.fromkeys("12", f"{stamp + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"))
    remembered = f"SELECT array_agg(key ORDER BY key) FROM {fleet.namespace}.event_memory"
    await fleet.until(remembered, ["1", "2"])


async def test_a_locked_timer_holds_up_only_its_own_events(fleet, service):
    await fleet.start("standalone")
    service.send("commands", set_("updated"))
    await expect(fleet, {"updated": LATER})
    others = dict.fromkeys(map(str, range(100)), LATER)
    async with fleet.sql.acquire() as application, application.transaction():
        for key in "updated", "inserted":
            await application.execute(
                f"SELECT {fleet.namespace}.set_timer($1, 'count', now() + interval '1d')", key
            )
        service.send("commands", cancel("updated"), set_("inserted"), *map(set_, others))
        await expect(fleet, others | {"updated": LATER})
        service.send("commands", set_("inserted", LATEST), cancel("0"))
        del others["0"]
        await expect(fleet, others | {"updated": LATER})
    await expect(fleet, others | {"inserted": LATEST})
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.postponed", 0)


async def test_producers_that_come_and_die_lose_and_double_nothing(fleet, service):
    """Every command is sent twice, mostly to two partitions, while the group changes."""
    count = "SELECT count(*) FROM fired"

    def send(keys):
        for _ in range(2):
            service.send("commands", *(set_(key, PAST) for key in keys), key=None)

    service.producer = service.new_producer(sticky_partitioning_linger_ms=0)
    first, _ = await fleet.start("producer", "worker")
    send(range(3_000))
    fleet.spawn("producer")
    await fleet.until(count)
    send(range(2_000, 6_000))
    await until(fleet.processes[-1].is_ready)
    send(range(5_000, 9_000))
    await first.stop(signal.SIGKILL)
    send(range(8_000, 10_000))
    await fleet.until(f"SELECT sum(next_offset) FROM {fleet.namespace}.stream", 26_000)
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.postponed", 0)
    await expect(fleet, {})
    assert await fired(fleet) == sorted(map(str, range(10_000)))
