"""Timers, from SQL and from Python."""

import asyncio
import json
import secrets
import uuid
from datetime import UTC, datetime, timedelta
from functools import reduce

import asyncpg
import pytest

import lapse
from lapse.operations.reports.explain import explain
from tests.actions.driver import seconds

BOTH_KINDS = pytest.mark.parametrize("action", ["transactional", "leased"])


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 1)


async def test_a_timer_fires_once_at_its_last_time_unless_cancelled_or_rolled_back(shared):
    ns, action = shared.namespace, "transactional"
    async with shared.sql.acquire() as conn:
        now = await shared.now()
        soon, later, far = now + seconds(0.5), now + seconds(0.8), now + timedelta(days=3650)
        async with conn.transaction():
            await conn.execute(f"SELECT {ns}.set_timer('sql', $1, $2, '[]')", action, far)
            await conn.execute(f"SELECT {ns}.set_timer('sql', $1, $2)", action, soon)
            await lapse.set_timer(conn, key="python", action=action, at=soon, payload={"é": 1})
            await lapse.set_timer(conn, 17, action, now - timedelta(days=400))
            for key in ("postponed", "cancelled", "far"):
                await lapse.set_timer(conn, key, action, soon)
            await lapse.set_timer(conn, "postponed", action, later)
            await lapse.set_timer(conn, "far", action, far)
            assert await conn.fetchval(f"SELECT {ns}.cancel_timer('cancelled', $1)", action)
        with pytest.raises(ZeroDivisionError):
            async with conn.transaction():
                await lapse.set_timer(conn, "rolled-back", action, now)
                assert await lapse.cancel_timer(conn, "far", action)
                raise ZeroDivisionError

    await shared.history("%", at_least=4)
    calls = await shared.calls("%")
    assert {call["key"]: (call["due_at"], call["payload"]) for call in calls} == {
        "sql": (soon, "{}"),
        "python": (soon, "{'é': 1}"),
        "17": (now - timedelta(days=400), "{}"),
        "postponed": (later, "{}"),
    }
    assert all(call["at"] >= call["due_at"] for call in calls)
    assert len(await shared.effects("%")) == 4
    assert [key for [key] in await shared.db.fetch("SELECT key FROM lapse.timer")] == ["far"]
    assert not await lapse.cancel_timer(shared.sql, "python", action)

    states = {"far": "waiting", "python": "fired", "cancelled": "absent"}
    assert {key: (await explain(shared.db, action, key)).state for key in states} == states


async def test_a_timer_that_a_worker_already_holds_can_still_be_moved_or_cancelled(shared):
    at = await shared.now() + seconds(2)
    await shared.set_timers("leased", {"moved": {}, "cancelled": {}}, at)
    await shared.set_timers("leased", {"first": {}}, at - seconds(1.5))
    async with shared.sql.acquire() as conn, conn.transaction():
        await lapse.set_timer(conn, "moved", "leased", at + seconds(0.3))
        assert await lapse.cancel_timer(conn, "cancelled", "leased")
        await shared.calls("first", at_least=1)
    await shared.settled("leased")
    assert [(call["key"], call["due_at"]) for call in await shared.calls("%")][1:] == [
        ("moved", at + seconds(0.3))
    ]


async def test_timers_are_set_and_cancelled_in_bulk(shared):
    await shared.apply("""
        [action.count]
        sql = "INSERT INTO effect (key, due_at, note) VALUES (:key, :due_at, :payload ->> 'n')"
    """)
    now = await shared.now()
    keys = [uuid.uuid4() for _ in range(3000)]
    timers = [lapse.Timer(key, now + seconds(n / 3000), {"n": "old"}) for n, key in enumerate(keys)]
    async with shared.sql.acquire() as conn, conn.transaction():
        await lapse.set_timers(conn, [*timers, lapse.Timer(keys[0], now, {"n": "new"})], "count")
        await lapse.set_timers(conn, [], "count")
        assert await lapse.cancel_timers(conn, [*keys[2000:], "unknown"], "count") == 1000
    await shared.settled("count")
    effects = await shared.effects("%")
    assert sorted(effect["key"] for effect in effects) == sorted(map(str, keys[:2000]))
    assert [effect["key"] for effect in effects if effect["note"] == "new"] == [str(keys[0])]
    assert all(effect["at"] >= effect["due_at"] for effect in effects)
    assert await shared.outcomes("%") == ["done"] * 2000


@BOTH_KINDS
async def test_setting_a_timer_while_it_runs_makes_a_new_one(shared, action):
    await shared.set_timers(action, {"busy": {"gate": "open"}})
    await shared.calls("busy", at_least=1)
    if action == "leased":
        assert (await explain(shared.db, action, "busy")).state == "running"
        assert not await lapse.cancel_timer(shared.sql, "busy", action)
        await shared.set_timers(action, {"busy": {}})
        await shared.open_gate("open")
    else:  # the caller waits for the run, which holds the timer's row
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(shared.set_timers(action, {"busy": {}}))
            await shared.until(
                """SELECT true FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event = 'transactionid'"""
            )
            await shared.open_gate("open")
    await shared.settled(action)
    assert len(await shared.effects("busy")) == 2
    assert len({call["firing_id"] for call in await shared.calls("busy")}) == 2


@BOTH_KINDS
async def test_a_handler_can_set_its_own_timer_again(shared, action):
    await shared.set_timers(action, {f"chain{n}": {"trick": "again", "left": 2} for n in range(5)})
    await shared.settled(action)
    assert len(await shared.effects("chain%")) == 15


async def test_bad_timers_are_refused_with_the_cause(shared):
    now = datetime.now(UTC)
    good = {"key": "k", "action": "leased", "at": now + timedelta(days=1)}
    for wrong, cause in [
        ({"action": "leesed"}, "no action named 'leesed'"),
        ({"at": now.replace(tzinfo=None)}, "time zone"),
        ({"at": now.date()}, "time zone"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, "years 1 and 9998"),
        ({"key": ""}, "1 to 1,000 bytes"),
        ({"key": "é" * 501}, "1 to 1,000 bytes"),
        ({"key": "a\0"}, "NUL"),
        ({"key": None}, "must be text"),
        ({"payload": "x" * 300_000}, "over the limit"),
        ({"payload": nested(65)}, "nested"),
        ({"payload": {"a": "\0"}}, "NUL"),
        ({"payload": object()}, "JSON"),
    ]:
        with pytest.raises(lapse.LapseError, match=cause):
            await lapse.set_timer(shared.sql, **good | wrong)
    with pytest.raises(lapse.LapseError, match="no action named"):
        await lapse.cancel_timer(shared.sql, "k", "leesed")

    for call, cause in [
        ("set_timer('k', 'leesed', now())", "no action named"),
        ("set_timer('k', 'leased', localtimestamp)", "must have a zone"),
        ("set_timer('k', 'leased', current_date)", "must have a zone"),
        ("set_timer('k', 'leased', 'infinity')", "years 1 and 9998"),
        ("set_timer('k', 'leased', NULL)", "needs a time"),
        (f"set_timer('k', 'leased', now(), '{json.dumps(nested(65))}')", "nested"),
        ("set_timer('k', 'leased', now(), to_jsonb(repeat('x', 400000)))", "256 KB"),
        ("set_timers('{k}', 'leased', ARRAY[localtimestamp])", "must have a zone"),
        ("set_timers('{k}', 'leased', ARRAY[current_date])", "must have a zone"),
        ("set_timers('{a,b}', 'leased', ARRAY[now(), now()], '{1}')", "equally long"),
    ]:
        with pytest.raises(asyncpg.InvalidParameterValueError, match=cause):
            await shared.db.execute(f"SELECT lapse.{call}")
    assert await shared.db.fetchval("SELECT count(*) FROM lapse.timer") == 0

    for utmost in ({"key": "é" * 500}, {"payload": nested(64)}, {"payload": [1] * 131_000}):
        await lapse.set_timer(shared.sql, **good | utmost)


async def test_a_role_may_set_timers_only_once_it_is_granted_that(shared):
    ns, role = shared.namespace, f"role_{secrets.token_hex(4)}"
    set_timer = f"SELECT {ns}.set_timer('k', 'leased', now())"
    async with shared.sql.acquire() as conn:
        await conn.execute(f"BEGIN; CREATE ROLE {role}; GRANT USAGE ON SCHEMA {ns} TO {role}")
        assert not await conn.fetch(
            """SELECT FROM pg_proc WHERE pronamespace = $1::text::regnamespace
               AND has_function_privilege($2, oid, 'execute')""",
            *(ns, role),
        )
        await conn.execute(f"GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {ns} TO {role}")
        await conn.execute(f"SET LOCAL ROLE {role}; {set_timer}")
        assert await lapse.cancel_timer(conn, "k", "leased")
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await conn.execute(f"SELECT FROM {ns}.timer")
        await conn.execute("ROLLBACK")
