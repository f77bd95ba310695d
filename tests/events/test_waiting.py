"""A timer that events can cancel fires only once their topics have been read up to its deadline."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lapse_producer.intake.progress import Note, Notes
from lapse_runtime.store import concerns, timers
from lapse_runtime.store.event_waits import AwaitedFeed
from tests.support.waiting import until

DEFINITIONS = """
[action.close]
sql = "INSERT INTO fired VALUES (:key)"
[action.other]
sql = "INSERT INTO fired VALUES (:key)"
[subscription.orders]
topics = ["{0}.orders", "{0}.missing"]
action = "close"
key = "id"
cancel_when = "type == 'paid'"
"""
FIRED = "SELECT coalesce(array_agg(key ORDER BY key), '{}') FROM fired"


@pytest.fixture
async def fleet(kafka_fleet, service):
    await kafka_fleet.sql.execute("CREATE TABLE fired (key text)")
    await service.create("orders", partitions=3)
    await define(kafka_fleet)
    return kafka_fleet


async def define(fleet, more=""):
    await fleet.apply(DEFINITIONS.format(fleet.namespace) + more)


async def set_due(fleet, *keys, action="close"):
    statement = f"SELECT {fleet.namespace}.set_timer(key, $2, now()) FROM unnest($1::text[]) key"
    await fleet.sql.execute(statement, keys, action)


def paid(id):
    return {"type": "paid", "id": id}


async def fall_behind(fleet):
    behind = f"SELECT {fleet.namespace}.events_read_until('close') < now()"
    await fleet.until(behind)


async def cause_of_wait(fleet):
    found = [each for each in await concerns.find(fleet.db) if each.state == "waiting"]
    return found[0].cause if found else ""


async def test_cancels_that_were_published_while_no_producer_ran_still_count(fleet, service):
    keys = [f"{number:03}" for number in range(200)]
    service.send("orders", *map(paid, keys[1:]), key=None)
    await fleet.start("worker")
    await set_due(fleet, *keys)
    await fall_behind(fleet)
    assert "no producer is reading it" in await cause_of_wait(fleet)
    explained = json.loads((await fleet.cli("explain", "close", "007", "--json")).stdout)
    assert "held for events" in explained["reasons"][1]

    await fleet.start("producer")
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.timer", 0)
    assert await fleet.sql.fetchval(FIRED) == ["000"]


async def test_a_paused_subscription_and_an_open_transaction_hold_only_their_own_action(
    fleet, service
):
    await define(fleet, "enabled = false")
    await fleet.start("standalone")
    await set_due(fleet, "a")  # nothing is unread, so it need not wait
    await fleet.until(FIRED, ["a"])

    service.send("orders", paid("b"))
    await fall_behind(fleet)
    await set_due(fleet, "b", "c")
    await set_due(fleet, "other", action="other")
    await fleet.until(FIRED, ["a", "other"])
    assert "the subscription is paused" in await cause_of_wait(fleet)
    await define(fleet)
    await fleet.until(FIRED, ["a", "c", "other"])

    transactional = service.new_producer(transactional_id=fleet.namespace)
    transactional.init_transactions(30)
    transactional.begin_transaction()
    service.send("orders", paid("e"), producer=transactional)
    service.send("orders", paid("d"))  # committed, but not to be read before the transaction ends
    await fall_behind(fleet)
    await set_due(fleet, "d", "e")
    await until(lambda: cause_of_wait(fleet))
    transactional.abort_transaction(30)
    await fleet.until(FIRED, ["a", "c", "e", "other"])
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.timer", 0)


async def test_the_claim_itself_waits_for_as_long_as_the_definition_allows(fleet):
    async def claimable():
        ids = await fleet.sql.fetchval(f"SELECT array_agg(id) FROM {schema}.timer")
        async with fleet.db.transaction() as session:
            claims = await timers.lock(session, "close", ids, of_schedules=False)
        return sorted(claim.key for claim in claims)

    schema = fleet.namespace
    await fleet.sql.execute(f"""
        UPDATE {schema}.feed SET since = now() - interval '30d' WHERE since IS NOT NULL;
        SELECT {schema}.set_timer(age, 'close', now() - age::interval)
        FROM unnest('{{1s,2h,9d,31d}}'::text[]) age""")
    assert await claimable() == ["31d"]
    for max_wait, more in ("1w1d", ["9d"]), ("1h30m", ["2h", "9d"]), ("500ms", ["1s", "2h", "9d"]):
        await define(fleet, f'max_wait = "{max_wait}"')
        assert await claimable() == sorted(["31d", *more])

    await fleet.sql.execute(f"""
        INSERT INTO {schema}.postponed (action, key, instruction) VALUES ('close', '2h', '')""")
    assert await claimable() == ["1s", "31d", "9d"]
    await define(fleet, 'max_wait = "0s"\n[commands]\nallow = ["close"]')
    assert await claimable() == []


async def test_an_installation_without_kafka_has_no_events_to_wait_for(fleet):
    await define(fleet, '[commands]\nallow = ["close"]')
    await fall_behind(fleet)
    await set_due(fleet, "a")
    await fleet.start("standalone", LAPSE_KAFKA_BROKERS="")
    await fleet.until(FIRED, ["a"])


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=150, max_size=400))
def test_progress_never_passes_an_unread_record_and_catches_up(steps):
    notes, topic, start = Notes(), uuid4(), datetime.now(UTC)
    ends, offset = [0], 0
    for published, read in [*steps, (0, 10_000)]:
        ends.append(ends[-1] + published)
        offset = min(offset + read, ends[-1])
        notes.add(Note(start + timedelta(seconds=len(ends) - 1), topic, {0: ends[-1]}))
        reached = notes.take_reached(AwaitedFeed(1, "orders", topic, {0: offset}))
        assert reached is None or ends[(reached - start).seconds] <= offset
    assert (reached - start).seconds == len(ends) - 1
