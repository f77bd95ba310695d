"""Whatever is written to the deadlines topic, a worker survives it and fires nothing wrongly."""

import json
import random
import resource
import time

from lapse_runtime import kafka
from tests.support.waiting import until

DEFINITIONS = """
[expiry.coupons]
table    = "coupon"
deadline = "expires_at"
where    = "NOT is_used"
set      = "is_used = true, n = n + 1"

[action.count]
sql = "UPDATE coupon SET n = n + 1 WHERE id = :key::bigint"
"""
NUMBERS = [0, 1, -1, 2**31, 2**63 - 1, 2**63, -(2**63), 2**64, 10**400, -(10**400), 1.5, 1e308]
TEXTS = ["", "1", "x", "\0", "\ud800", "'; DROP TABLE coupon; --", "[1, 2]", "é" * 5_000, "%s {}"]
ODDITIES = [*NUMBERS, *TEXTS, None, True, [], {}, [[1]], [None], {"1": 1}]


def mutated(chance, good):
    now, message = good["sent_at"], dict(good)
    some = chance.randrange(1, 6)
    match chance.randrange(7):
        case 0:
            message[chance.choice(list(good))] = chance.choice(ODDITIES)
        case 1:
            del message[chance.choice(list(good))]
        case 2:
            message["keys"] = chance.choices([1, 2, *ODDITIES], k=some)
        case 3:
            message["due_at"] = chance.choices([now, *NUMBERS], k=some)
        case 4:  # in any order, and not always one for each key
            message["due_at"] = [now + chance.randint(-2, 2) * 10**6 for _ in range(some)]
        case 5:
            message[chance.choice(["size", "sent_at", "id"])] = chance.choice(NUMBERS)
        case 6:
            encoded = bytearray(json.dumps(message).encode())
            encoded[chance.randrange(len(encoded))] = chance.randrange(256)
            return bytes(encoded[: chance.choice([None, chance.randrange(len(encoded))])])
    return json.dumps(message).encode()


def oversized(good):
    text = json.dumps(good | {"keys": "KEYS"})
    yield text.replace('"KEYS"', "[" * 400_000 + "]" * 400_000).encode()
    yield text.replace('"KEYS"', "[" + "1," * 400_000 + "1]").encode()
    yield text.replace('"KEYS"', "[" + "9" * 900_000 + "]").encode()
    yield json.dumps(good | {"name": "n" * 900_000}).encode()
    yield from (b"", None, b"\xff\xfe", b"null")


async def test_mangled_hints_stop_nothing_and_fire_only_what_is_due(kafka_fleet):
    fleet, chance = kafka_fleet, random.Random(7)
    await fleet.sql.execute("""
        CREATE TABLE coupon (id bigint PRIMARY KEY, expires_at timestamptz,
                             is_used boolean DEFAULT false, n integer DEFAULT 0);
        CREATE INDEX ON coupon (expires_at, id);
        INSERT INTO coupon VALUES (1, now()), (2, now() + interval '1 day'), (3, now())""")
    await fleet.apply(DEFINITIONS)
    await fleet.sql.execute(
        f"SELECT {fleet.namespace}.set_timer('2', 'count', now() + interval '1 day')"
    )
    installation = await fleet.sql.fetchval(f"SELECT id::text FROM {fleet.namespace}.installation")
    [worker] = await fleet.start("worker")
    resource.prlimit(worker.popen.pid, resource.RLIMIT_DATA, (2**30, 2**30))

    def hint(kind="expiry", name="coupons", keys=(1, 2, 1)):
        now = time.time_ns() // 1000
        return {
            "version": 1,
            "installation": installation,
            "id": chance.getrandbits(63),
            "kind": kind,
            "name": name,
            "lane": chance.choice(["fresh", "crowd", "backlog"]),
            "size": len(keys),
            "sent_at": now,
            "due_at": [now],
            "keys": keys,
        }

    sources = [("expiry", "coupons"), ("action", "count")]
    topic = fleet.settings.topic("deadlines")
    async with kafka.producer(fleet.settings) as producer:
        for _ in range(1_500):
            await producer.send(topic, mutated(chance, hint(*chance.choice(sources))), partition=0)
        for message in oversized(hint()):
            await producer.send(topic, message, key=b"", partition=0)
        await producer.send(topic, json.dumps(hint(keys=[3])).encode(), partition=0)

    def counts():
        assert worker.popen.poll() is None
        return fleet.sql.fetchval("SELECT array_agg(n ORDER BY id) FROM coupon")

    # No producer runs, so the good hint gets no second chance.
    await until(counts, [1, 0, 1], patience=30)
    await until(lambda: worker.metric("lapse_held_keys"), 0, patience=30)
    assert await worker.metric("lapse_rejected_messages_total", reason="unreadable") > 500
    assert await worker.stop() == 0
    assert not worker.events("definition is broken")
    assert not worker.events("retrying")
    assert "Traceback" not in worker.log()
