"""Schedules on a fleet: their periods, their fields, and editing them while they run."""

import asyncio
import json
from itertools import pairwise

import pytest

import lapse
from lapse.operations.definitions import edits, schedule_edits
from lapse.operations.reports.explain import explain
from tests.actions.driver import seconds
from tests.support.fleet import TESTER
from tests.support.waiting import until

KINDS = ["transactional", "leased"]
PERIOD_TABLE = [  # the trigger, how long a run takes, and how often one starts
    ({"every": "1s"}, 0.5, 1),
    ({"every": "1s"}, 2.5, 2.5),
    ({"delay": "1s"}, 0.5, 1.5),
    ({"delay": "1s"}, 2.5, 3.5),
    ({"cron": "*/1 * * * * *"}, 0.1, 1),
    ({"cron": "*/1 * * * * *"}, 1.2, 2),
]


def end_of(run):
    return run["started_at"] + run["duration"]


def gaps(instants):
    return {later - earlier for earlier, later in pairwise(sorted(instants))}


async def runs_of(fleet, name, at_least=0):
    async def runs():
        return [row for row in await fleet.history(name) if row["outcome"] == "done"]

    async def enough():
        return len(await runs()) >= at_least

    await until(enough)
    return await runs()


async def slots_until(fleet, name, last):
    """The history of all slots up to `last`, once each has one."""
    waiting = """
        SELECT EXISTS (SELECT FROM lapse.timer WHERE source = $1 AND due_at <= $2) OR EXISTS (
            SELECT FROM lapse.lease, jsonb_array_elements(claims::jsonb) claim
            WHERE claim ->> 2 = $1 AND (claim ->> 3)::timestamptz <= $2)"""
    await until(lambda: fleet.db.fetchval(waiting, name, last), False)
    rows = [row for row in await fleet.history(name) if row["due_at"] <= last]
    return sorted(rows, key=lambda row: row["due_at"])


async def test_periods_are_those_of_spring_on_one_machine(shared):
    async def check(name, trigger, period):
        runs = (await runs_of(shared, name, at_least=3))[:3]
        slots = await slots_until(shared, name, runs[-1]["due_at"])
        assert all(run["lateness"] >= seconds(0) for run in runs)
        assert len(await shared.heard(name)) <= 1, "once known to be slow, it runs alone"
        rest = seconds(1 if "delay" in trigger else 0)
        assert all(b["started_at"] >= end_of(a) + rest - seconds(0.001) for a, b in pairwise(runs))
        if "delay" in trigger:
            assert min(gaps(run["due_at"] for run in runs)) >= seconds(period - 0.002)
            assert slots == runs
            return
        assert gaps(slot["due_at"] for slot in slots) == {seconds(1)}
        for run, following in pairwise(runs):
            met = [s["outcome"] for s in slots if run["started_at"] <= s["due_at"] < end_of(run)]
            if "every" in trigger and met:  # one waited
                assert following["due_at"] < end_of(run), name
                assert "done" not in met[1:], name
            else:
                assert "done" not in met, name
        # A leased run counts as going on until its end is written down.
        spans = [(run["due_at"], end_of(run) + seconds(0.8)) for run in runs]
        for skipped in (slot["due_at"] for slot in slots if slot not in runs):
            assert any(start < skipped < end for start, end in spans), name

    cases = {f"{kind}-{n}": (kind, *row) for kind in KINDS for n, row in enumerate(PERIOD_TABLE)}
    await shared.schedules(
        {
            name: {"action": action, "payload": {"sleep": takes}, **trigger}
            for name, (action, trigger, takes, _) in cases.items()
        }
    )
    await asyncio.gather(*(check(name, case[1], case[3]) for name, case in cases.items()))


@pytest.mark.parametrize("action", KINDS)
async def test_overlap_decides_what_becomes_of_slots_that_meet_a_run(shared, action):
    policies = ["skip", "queue", "allow"]
    await shared.schedule("bystander", action=action, every="100ms")
    start = await shared.now() + seconds(1)
    span = {"every": "200ms", "starts_at": start, "ends_at": start + seconds(0.8)}
    held_up = {"action": action, "payload": {"gate": "open"}, **span}
    await shared.schedules({overlap: held_up | {"overlap": overlap} for overlap in policies})
    running = "SELECT count(DISTINCT due_at) FROM call WHERE key = $1 AND ended_at IS NULL"
    for overlap, at_once in zip(policies, [1, 1, 5], strict=True):
        await shared.until(running, at_once, overlap)
    await runs_of(shared, "bystander", at_least=len(await runs_of(shared, "bystander")) + 2)
    await shared.open_gate("open")

    for overlap, waiting in zip(policies, [0, 1, 5], strict=True):
        await shared.history(overlap, at_least=5)
        first, *others = await slots_until(shared, overlap, span["ends_at"])
        met = [slot["outcome"] for slot in others if slot["due_at"] >= first["started_at"]]
        assert met == (["done"] * waiting + ["skipped"] * 4)[: len(met)], overlap
        assert len(others) == 4


async def test_each_field_shapes_the_firings(shared):
    await shared.apply("""
        [action.note]
        sql = "INSERT INTO effect (key, due_at, note) VALUES (:key, :due_at, :payload ->> 'team')"
    """)
    now = await shared.now()
    start = (now + seconds(2)).replace(microsecond=0)
    span = {"starts_at": start, "ends_at": start + seconds(1), "overlap": "allow"}
    seoul = (start + seconds(9 * 3600)).timetuple()
    schedules = {
        "bounded": {"every": "250ms", "payload": {"team": "growth"}, **span},
        "jittered": {"every": "100ms", "jitter": "300ms", **span},
        "coinciding": {"cron": ["* * * * * *", "*/2 * * * * *"], **span},
        "zoned": {"cron": f"{seoul[5]} {seoul[4]} {seoul[3]} * * ?", "zone": "Asia/Seoul", **span},
        "once": {"delay": "1h", "initial_delay": "700ms"},
        "disabled": {"every": "10ms", "enabled": False},
    }
    await shared.schedules({name: {"action": "note"} | each for name, each in schedules.items()})
    planned = await shared.now()

    async def offsets(name, count):
        effects = await shared.effects(name, at_least=count)
        return sorted((effect["due_at"] - start).total_seconds() for effect in effects)

    assert await offsets("jittered", 11) == [n / 10 for n in range(11)]
    assert await offsets("bounded", 5) == [0, 0.25, 0.5, 0.75, 1]
    assert await offsets("coinciding", 2) == [0, 1]
    assert await offsets("zoned", 1) == [0]
    assert {effect["note"] for effect in await shared.effects("bounded")} == {"growth"}
    assert max(e["at"] - e["due_at"] for e in await shared.effects("jittered")) > seconds(0.06)
    [once] = await shared.effects("once", at_least=1)
    assert now + seconds(0.7) <= once["due_at"] <= planned + seconds(0.7)
    assert not await shared.effects("disabled")
    states = {"bounded": "idle", "once": "waiting", "disabled": "paused"}
    assert {name: (await explain(shared.db, name, None)).state for name in states} == states


@pytest.mark.parametrize("action", KINDS)
async def test_a_delay_schedule_goes_on_after_every_final_outcome(shared, action):
    expected = {"fail": ["failed", "parked"] * 2, "veto": ["vetoed"] * 4}
    await shared.schedule("fail", action=action, delay="50ms", payload={"fail": 9})
    await shared.schedule("veto", action=action, delay="50ms", payload={"trick": "veto"})
    assert {name: (await shared.outcomes(name, at_least=4))[:4] for name in expected} == expected


@pytest.mark.parametrize("action", KINDS)
async def test_after_an_outage_grace_and_missed_decide_what_runs(shared, action):
    """The planner's place is moved back five and a half hours, as an outage would leave it."""
    cases = {"once": "45m", "all": "45m", "skip": "45m", "within": "6h"}
    start = await shared.now() + seconds(1800)
    for name, grace in cases.items():
        missed = "skip" if name == "within" else name
        await shared.schedule(
            name, action=action, every="1h", starts_at=start, grace=grace, missed=missed
        )
    await shared.db.execute("UPDATE lapse.schedule SET next_at = next_at - interval '6h'")

    async def hours_run(name, count):
        runs = await runs_of(shared, name, at_least=count)
        return [(run["due_at"] - start) / seconds(3600) for run in runs]

    assert await hours_run("all", 6) == await hours_run("within", 6) == [-6, -5, -4, -3, -2, -1]
    assert await hours_run("once", 2) == [-2, -1]
    assert await hours_run("skip", 1) == [-1]
    assert await shared.outcomes("once") == ["missed", "done", "done"]
    assert await shared.outcomes("skip") == ["missed", "missed", "done"]
    assert await shared.heard("skip", at_least=1) == ["missed"]


async def test_slots_that_catch_up_share_transactions_and_keep_their_order_at_a_lock(shared):
    await shared.apply("""
        action.catch_up.sql = '''
            INSERT INTO effect (key, due_at, note)
            SELECT :key, :due_at, pg_current_xact_id()
            FROM pg_advisory_xact_lock(extract(epoch FROM :due_at)::bigint)'''""")
    start = (await shared.now()).replace(microsecond=0) + seconds(1800)
    slots = [start - seconds(3600 * hours) for hours in range(200, 0, -1)]
    await shared.schedule("behind", action="catch_up", every="1h", starts_at=start, missed="all")
    async with shared.sql.acquire() as db, db.transaction():
        await db.execute("SELECT pg_advisory_xact_lock($1)", int(slots[70].timestamp()))
        await shared.db.execute("UPDATE lapse.schedule SET next_at = next_at - interval '200h'")
        await until(lambda: shared.db.fetchval("SELECT true FROM lapse.setback WHERE times > 1"))
        assert await shared.sql.fetchval("SELECT max(due_at) FROM effect") == slots[69]

    await shared.until("SELECT count(*) FROM effect", 200)
    effects = await shared.sql.fetch("SELECT due_at, note FROM effect ORDER BY id")
    assert [due_at for due_at, _ in effects] == slots
    assert len({transaction for _, transaction in effects}) < 200


@pytest.mark.parametrize("action", KINDS)
async def test_after_an_edit_no_old_firing_starts_and_none_is_doubled(shared, action):
    grid = {"every": "20ms", "starts_at": "2020-01-01T00:00:00Z", "overlap": "allow"}
    accepted = []
    for version in range(6):
        await shared.schedule(
            "edited", action=action, payload={"v": version}, jitter=f"{version}ms", **grid
        )
        accepted.append(await shared.now())
        await shared.until("SELECT true FROM call WHERE payload = $1", ..., str({"v": version}))
    await schedule_edits.delete_schedule(shared.db, "edited", TESTER)
    accepted.append(await shared.now())
    await shared.settled(action)

    for call in await shared.calls("edited"):
        assert call["due_at"] < accepted[int(call["payload"][-2]) + 1]
    slots = [effect["due_at"] for effect in await shared.effects("edited")]
    assert len(slots) == len(set(slots))


async def test_slots_that_wait_for_the_applications_lock_keep_their_order(shared):
    await shared.sql.execute("INSERT INTO account VALUES ('interest')")
    async with shared.sql.acquire() as conn, conn.transaction():
        await conn.execute("SELECT FROM account FOR UPDATE")
        await shared.schedule(
            "interest", action="transactional", every="100ms", payload={"trick": "credit"}
        )
        calls = await shared.calls("interest", at_least=4)
    assert len({call["due_at"] for call in calls}) == 1
    slots = [run["due_at"] for run in await runs_of(shared, "interest", at_least=4)]
    assert slots[:4] == [calls[0]["due_at"] + seconds(n / 10) for n in range(4)]


async def test_a_new_payload_reaches_firings_that_were_already_planned(shared):
    await shared.schedule("tick", action="leased", every="100ms", payload={"v": 1})
    await shared.calls("tick", at_least=1)
    await schedule_edits.patch_schedule(shared.db, "tick", {"payload": {"v": 2}}, TESTER)
    accepted = await shared.now()
    await shared.until("SELECT true FROM call WHERE due_at > $1", ..., accepted)
    calls = await shared.calls("tick")
    assert {call["payload"] for call in calls if call["due_at"] > accepted} == {"{'v': 2}"}
    assert all(gap % seconds(0.1) == seconds(0) for gap in gaps(call["due_at"] for call in calls))


async def test_a_group_is_paused_and_resumed_and_run_now_works_meanwhile(shared):
    await shared.schedule("rate", action="leased", every="50ms", group="jobs")
    await shared.schedule("delay", action="transactional", delay="50ms", group="jobs")
    await shared.schedule("other", action="leased", every="50ms")
    names = ["rate", "delay"]
    for name in names:
        await runs_of(shared, name, at_least=1)

    await shared.cli("pause", "--group", "jobs")
    paused = await shared.now()
    await shared.until("SELECT true FROM call WHERE due_at > $1", ..., paused + seconds(0.3))
    since = "SELECT count(*) FROM effect WHERE key = $1 AND due_at > $2"
    for name in names:
        assert await shared.sql.fetchval(since, name, paused) == 0
        await schedule_edits.run_now(shared.db, name, TESTER)
        await shared.until(since, 1, name, paused)
    await shared.until("SELECT true FROM call WHERE due_at > $1", ..., await shared.now())

    resuming = await shared.now()
    await edits.set_group_enabled(shared.db, "jobs", True, TESTER)
    for name in names:
        await shared.until(f"SELECT ({since}) > 2", True, name, resuming)
        dues = [effect["due_at"] for effect in await shared.effects(name)]
        assert len([due for due in dues if paused < due < resuming]) == 1


@pytest.mark.parametrize("action", KINDS)
async def test_run_now_waits_for_a_run_even_across_an_edit(shared, action):
    await shared.schedule("job", action=action, every="1h", payload={"gate": "open"})
    await shared.calls("job", at_least=1)
    await schedule_edits.patch_schedule(shared.db, "job", {"cron": "0 0 0 1 1 ? 2199"}, TESTER)
    await schedule_edits.run_now(shared.db, "job", TESTER)
    await shared.set_timers(action, {"later": {}}, await shared.now() + seconds(0.2))
    await shared.effects("later", at_least=1)
    await shared.open_gate("open")
    first, second = await runs_of(shared, "job", at_least=2)
    assert second["started_at"] >= end_of(first) - seconds(0.001)


async def test_a_schedule_that_can_never_fire_is_refused(shared):
    for fields, cause in [
        ({"cron": "0 0 30 2 *"}, "never fire"),
        ({"cron": "0 0 0 1 1 ? 2001"}, "never fire"),
        ({"cron": "0 0 9 ? * 2"}, "dialect"),
        ({"cron": []}, "is required"),
        ({"every": "1s", "ends_at": "2001-01-01T00:00:00Z"}, "never fire"),
        ({"every": "1s", "starts_at": "2100-01-01T00:00:00"}, "no offset"),
        ({"every": "1s", "delay": "1s"}, "Keep one"),
        ({"every": "1ms"}, "at least 10ms"),
        ({"every": 5}, "not a duration"),
        ({"delay": "1s", "overlap": "allow"}, "never overlap"),
        ({"every": "1s", "action": "leesed"}, "Did you mean 'leased'"),
    ]:
        with pytest.raises(lapse.LapseError, match=cause):
            await shared.schedule("never", **{"action": "leased"} | fields)
    assert await shared.db.fetchval("SELECT count(*) FROM lapse.schedule") == 0


async def test_next_reads_an_expression_out_and_lists_its_firings(shared):
    options = "--zone", "Asia/Seoul", "--after", "2030-01-01T00:00:00Z", "--count", 2, "--json"
    listed, refused = await asyncio.gather(
        shared.cli("next", "0 0 12 ? * FRI#3", *options), shared.cli("next", "0 0 30 2 *", expect=1)
    )
    assert json.loads(listed.stdout) == {
        "reading": "At 12:00, on the third Friday of the month",
        "zone": "Asia/Seoul",
        "next": ["2030-01-18T12:00:00+09:00", "2030-02-15T12:00:00+09:00"],
    }
    assert "never fire" in refused.stderr
