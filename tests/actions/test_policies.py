"""Retries, timeouts, concurrency, parking and hooks, for each kind of handler."""

import asyncio
import json
from itertools import pairwise

import pytest

from lapse.operations import failures
from lapse.operations.failures import Selection
from lapse.operations.reports.explain import explain
from tests.actions.driver import seconds
from tests.support.fleet import TESTER
from tests.support.waiting import until

KINDS = ["transactional", "leased", "threaded"]


async def for_each_kind(check, kinds=KINDS):
    await asyncio.gather(*map(check, kinds))


async def test_retries_keep_their_id_and_distance_and_the_file_overrides_the_code(shared):
    await shared.apply("".join(f'[action.{k}_tuned]\nretries=3\nbackoff="200ms"\n' for k in KINDS))

    async def check(kind):
        await shared.set_timers(f"{kind}_tuned", {kind: {"fail": 9}})
        history, calls = await shared.history(kind, at_least=4), await shared.calls(kind)
        assert [(row["attempt"], row["outcome"], row["error"]) for row in history] == [
            (n, "failed" if n < 4 else "parked", f"ValueError: attempt {n} went wrong")
            for n in (1, 2, 3, 4)
        ]
        assert len({(call["firing_id"], call["due_at"]) for call in calls}) == 1
        for earlier, later in pairwise(history):
            assert later["started_at"] - earlier["started_at"] >= seconds(0.2)
        assert all(row["worker"].startswith("worker-") for row in history)
        assert all(row["lateness"] >= seconds(0) <= row["duration"] for row in history)
        assert not await shared.effects(kind)

    await for_each_kind(check)


async def test_whatever_a_leased_handler_raises_ends_only_its_own_attempt(shared):
    expected = {
        "veto": ["vetoed"],
        "give_up": ["parked"],
        "retry_after": ["failed", "done"],
        "exit": ["failed", "parked"],
        "leak_cancellation": ["failed", "parked"],
        "fail_in_task_group": ["failed", "parked"],
    }
    await shared.set_timers("threaded", {"stop_iteration": {"trick": "stop_iteration"}})
    await shared.set_timers("leased", {key: {"trick": key} for key in expected} | {"fine": {}})
    await for_each_kind(shared.settled)
    expected |= {"fine": ["done"], "stop_iteration": ["failed", "parked"]}
    assert {key: await shared.outcomes(key) for key in expected} == expected
    first, second = await shared.calls("retry_after")
    assert second["at"] - first["at"] >= seconds(0.7)


async def test_a_leased_list_handler_gets_lists_that_share_an_outcome(shared):
    await shared.set_timers("leased_list", {f"listed{n}": {} for n in range(35)})
    assert await shared.outcomes("listed%", at_least=35) == ["done"] * 35
    assert max(call["neighbours"] for call in await shared.calls("listed%")) == 9
    assert len(await shared.effects("listed%")) == 35


async def test_an_attempt_that_outlasts_its_timeout_fails(shared):
    async def check(kind):
        await shared.set_timers(f"{kind}_timed", {kind: {"gate": "after"}})
        [first, *_] = await shared.history(kind, at_least=1)
        assert first["outcome"] == "failed"
        assert "longer than its `timeout` of 1s" in first["error"]
        assert first["duration"] >= seconds(0.99)

    await shared.apply(
        '[action.slow_sql]\nsql = "SELECT pg_sleep(60)"\ntimeout = "1s"\nretries = 0'
    )
    await shared.set_timers("slow_sql", {"sql": {}})
    await for_each_kind(check)
    await shared.open_gate("after")
    await for_each_kind(lambda kind: shared.settled(f"{kind}_timed"))
    assert "`timeout` of 1s" in (await shared.history("sql", at_least=1))[0]["error"]


async def test_concurrency_holds_for_the_whole_fleet(shared):
    async def check(kind):
        action, now = f"{kind}_limited", await shared.now()
        for n in range(8):  # apart, so that they reach different workers
            await shared.set_timers(action, {f"{kind}{n}": {"gate": kind, "sleep": 0.05}}, now)
            await asyncio.sleep(0.07)
        await shared.until(
            "SELECT count(*) >= 2 FROM call WHERE action = $1 AND ended_at IS NULL", True, action
        )
        await shared.open_gate(kind)
        await shared.settled(action)
        calls = [call for call in await shared.calls(f"{kind}%") if call["ended_at"]]
        at_once = (sum(c["at"] <= call["at"] < c["ended_at"] for c in calls) for call in calls)
        assert max(at_once) == 2
        assert await shared.outcomes(f"{kind}%") == ["done"] * 8

    await for_each_kind(check)


async def test_what_is_later_than_too_late_is_recorded_and_not_run(shared):
    async def check(kind):
        action, now = f"{kind}_punctual", await shared.now()
        await shared.set_timers(action, {f"{kind}-stale": {}}, now - seconds(3700))
        await shared.set_timers(action, {f"{kind}-late": {}}, now - seconds(3000))
        await shared.settled(action)
        assert [call["key"] for call in await shared.calls(f"{kind}%")] == [f"{kind}-late"]
        assert await shared.heard(f"{kind}-stale", at_least=1) == ["missed"]
        explained = await explain(shared.db, action, f"{kind}-stale")
        assert explained.state == "missed"
        assert "`too_late`" in explained.reasons[0]

    await for_each_kind(check)


async def test_parked_firings_are_retried_or_discarded_singly_or_in_bulk(shared):
    await shared.sql.execute("CREATE TABLE picky (key text CONSTRAINT never CHECK (false))")
    await shared.apply('[action.picky]\nretries = 0\nsql = "INSERT INTO picky VALUES (:key)"')
    await shared.set_timers("picky", {key: {"n": 1} for key in "abcd"})
    await shared.settled("picky")
    parked = {
        each.key: each for each in (await failures.list_failures(shared.db, Selection())).items
    }
    assert (parked["a"].payload, parked["a"].attempts) == ({"n": 1}, 1)
    assert "check constraint" in parked["a"].error
    told = (await shared.cli("explain", "picky", "a")).stdout
    assert "action.picky a: parked" in told
    assert f"lapse retry {parked['a'].id}" in told

    await shared.sql.execute("ALTER TABLE picky DROP CONSTRAINT never")
    assert await failures.discard(shared.db, Selection(ids=[parked["a"].id]), TESTER) == 1
    assert (await failures.retry(shared.db, Selection(ids=[parked["b"].id]), TESTER)).retried == 1
    assert (
        json.loads((await shared.cli("retry", "--name", "picky", "--json")).stdout)["retried"] == 2
    )
    await shared.settled("picky")
    assert await shared.sql.fetchval("SELECT string_agg(key, '' ORDER BY key) FROM picky") == "bcd"
    states = [(await explain(shared.db, "picky", key)).state for key in "ab"]
    assert states == ["discarded", "fired"]
    # Counting on would make its old failures look like crashes, and park it at the next one.
    assert [row["attempt"] for row in await shared.history("b", at_least=2)] == [1, 1]


async def test_explain_says_when_a_failed_timer_is_tried_again(shared):
    await shared.apply(
        '[action.patient]\nsql = "SELECT 1 / length(:payload ->> 0)"\nbackoff = "1h"'
    )
    await shared.set_timers("patient", {"k": [""]})
    await shared.history("k", at_least=1)
    explained = await explain(shared.db, "patient", "k")
    assert (explained.state, explained.history[0].error) == ("retrying", "division by zero")


@pytest.mark.parametrize("action", ["transactional_hooked", "leased_hooked"])
async def test_hooks_hear_each_step_once(shared, action):
    await shared.set_timers(action, {"good": {}, "bad": {"fail": 9}, "unwanted": {"unwanted": 1}})
    await shared.settled(action)
    assert await shared.heard("good", 3) == ["fired", "before_run", "after_run result of good"]
    assert sorted(await shared.heard("bad", 7)) == [
        *("after_run attempt 1 went wrong", "after_run attempt 2 went wrong"),
        *("before_run", "before_run", "fired", "fired", "gave_up attempt 2 went wrong"),
    ]
    assert await shared.heard("unwanted") == ["fired"]
    assert await until(lambda: shared.outcomes("unwanted")) == ["vetoed"]
    assert not await shared.calls("unwanted")
