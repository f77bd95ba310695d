"""Finding out that events go wrong, and putting it right."""

import json
import time

import pytest
from confluent_kafka import TopicPartition

from lapse_runtime.store import concerns, dead_letters
from tests.support.waiting import until

ORDERS = """
[action.count]
sql = "INSERT INTO fired VALUES (:key)"
[subscription.orders]
topics = ["{0}.orders"]
action = "count"
key = "id"
at = "at"
set_when = "type == '{1}'"
cancel_when = "type == 'paid'"
"""


@pytest.fixture
async def fleet(kafka_fleet, service):
    await kafka_fleet.sql.execute("CREATE TABLE fired (key text)")
    await service.create("orders")
    await kafka_fleet.apply(ORDERS.format(kafka_fleet.namespace, "created"))
    return kafka_fleet


def created(id, at="2090-01-01T00:00:00Z"):
    return {"type": "created", "id": id, "at": at}


async def states(fleet):
    return {each.state for each in await concerns.find(fleet.db)}


def keys(fleet):
    return f"SELECT coalesce(array_agg(key ORDER BY key), '{{}}') FROM {fleet.namespace}.timer"


async def test_dead_letters_are_shown_and_replayed_without_undoing_later_events(fleet, service):
    [process] = await fleet.start("standalone", LAPSE_API_TOKEN="t" * 32)
    now, zoneless = int(time.time() * 1000), "2090-01-01T09:00:00"
    events = [created(id, zoneless) for id in ("kept", "paid", "moved")]
    events += [created("unset", "1970-01-01T00:00:00Z"), b"\xff\0junk"]
    events += [{"type": "paid", "id": "paid"}, created("moved", "2091-01-01T00:00:00Z")]
    for place, event in enumerate(events):
        service.send("orders", event, timestamp=now + place)
    await fleet.until(keys(fleet), ["moved"])
    status = await fleet.cli("status", expect=0)
    assert "subscription.orders has 5 dead letters" in status.stdout
    await until(lambda: process.metric("lapse_concern", state="refused"), 1)
    listed = json.loads((await fleet.cli("dead-letters", "orders", "--json")).stdout)["items"]
    assert [letter["offset"] for letter in listed] == [4, 3, 2, 1, 0]
    assert listed[0]["value"] == "\\xff\0junk" and "looks unset" in listed[1]["detail"]

    mended = ORDERS.format(fleet.namespace, "created") + 'zone = "Asia/Seoul"'
    (fleet.directory / "mended.toml").write_text(mended)
    tried = await fleet.cli("try", "orders", "--file", "mended.toml", "--last", "6", "--json")
    trials = json.loads(tried.stdout)["items"]
    outcomes = ["set", "set", "dead letter", "dead letter", "cancel", "set"]
    assert [each["outcome"] for each in trials] == outcomes
    assert (trials[0]["key"], trials[0]["due_at"]) == ("paid", "2090-01-01T00:00:00Z")

    await fleet.apply(mended)
    replayed = await fleet.cli("dead-letter", "replay", "orders")
    assert "Read 3, passed over 0, and refused 2 again." in replayed.stdout
    due = await fleet.sql.fetch(f"SELECT key, due_at FROM {fleet.namespace}.timer")
    assert {key: at.year for key, at in due} == {"kept": 2090, "moved": 2091}
    assert "Did you mean" in (await fleet.cli("dead-letter", "discard", "order", expect=1)).stderr
    await fleet.cli("dead-letter", "discard", "--id", listed[0]["id"])
    assert [each.letters for each in await dead_letters.counts(fleet.db)] == [1]
    await fleet.cli("dead-letter", "discard", "--all")
    assert await states(fleet) == set()


async def test_kept_records_are_bounded_in_bytes_and_in_age(fleet, service, monkeypatch):
    async def kept():
        return sum(each.letters for each in await dead_letters.counts(fleet.db))

    await fleet.start("standalone")
    service.send("orders", *[b"x" * 10_000] * 10)
    await until(kept, 10)
    monkeypatch.setattr(dead_letters, "KEPT_BYTES", 35_000)
    await dead_letters.prune(fleet.db, fleet.settings.event_memory)
    assert await kept() == 3
    await dead_letters.prune(fleet.db, fleet.settings.event_memory * 0)
    assert await kept() == 0


async def test_a_subscription_that_matches_nothing_is_reported_until_it_is_mended(fleet, service):
    await fleet.apply(ORDERS.format(fleet.namespace, "craeted"))
    await fleet.start("standalone")
    service.send("orders", *map(created, range(30)))
    await until(lambda: states(fleet), {"unmatched"})
    assert "passed over" in (await fleet.cli("try", "orders")).stdout
    [_, report] = json.loads((await fleet.cli("subscriptions", "--json")).stdout)["items"]
    assert (report["records"], report["matched"]) == (30, 0)
    await fleet.apply(ORDERS.format(fleet.namespace, "create"))
    assert await states(fleet) == set()
    service.send("orders", *map(created, range(30)))
    await until(lambda: states(fleet), {"unmatched"})
    await fleet.cli("acknowledge", "orders")
    assert await states(fleet) == set()


async def test_only_records_that_were_removed_unread_are_reported_as_lost(fleet, service):
    def remove_up_to(offset):
        partition = TopicPartition(service.name("orders"), 0, offset)
        service.admin.delete_records([partition])[partition].result()

    [process] = await fleet.start("standalone")
    transactional = service.new_producer(transactional_id=fleet.namespace)
    transactional.init_transactions(30)
    transactional.begin_transaction()
    service.send("orders", created("a"), producer=transactional)
    transactional.commit_transaction(30)
    await fleet.until(f"SELECT max(next_offset) FROM {fleet.namespace}.stream", 2)
    assert await process.stop() == 0

    service.send("orders", *map(created, "bcde"))
    remove_up_to(5)  # the marker at 1 is no loss
    [process] = await fleet.start("standalone")
    await fleet.until(keys(fleet), ["a", "e"])
    [lost] = await concerns.find(fleet.db)
    assert (lost.state, lost.name) == ("lost", "subscription.orders")
    assert "up to 3 records" in lost.summary
    assert await process.metric("lapse_lost_records_total") == 3
    await fleet.cli("acknowledge", "orders")
    assert await states(fleet) == set()
