"""Effects that commit with the claim: `sql` actions and transactional handlers."""

import json
from collections import Counter

import lapse
from tests.support.waiting import until

ACTION = "transactional"


def quick(count, prefix="quick"):
    return {f"{prefix}{n}": {} for n in range(count)}


async def warm_up(fleet):
    """A worker lets firings share a transaction only once it has seen that they are quick."""
    while len({call["pid"] for call in await fleet.calls("warm%")}) < 3:
        await fleet.set_timers(ACTION, quick(40, "warm"))
        await fleet.settled(ACTION)


async def each_happened_once(fleet, keys, count):
    effects = Counter(effect["key"] for effect in await fleet.effects(keys))
    return list(effects.values()) == [1] * count


async def test_sql_gets_its_values_bound_and_a_bad_firing_fails_alone(shared):
    await shared.apply("""
        [action.divide]
        retries = 0
        sql = '''INSERT INTO effect (key, due_at, note)
                 VALUES (:key, :due_at, concat_ws(' ', 6 / (:payload ->> 'by')::int, :attempt,
                                                  length(:firing_id), ':key'))'''
    """)
    awkward = "'); DROP TABLE effect; --"
    keys = [awkward, *quick(300)]
    await shared.set_timers("divide", {key: {"by": 2} for key in keys} | {"quick150": {"by": 0}})
    await shared.settled("divide")
    effects = await shared.effects("%")
    assert sorted(effect["key"] for effect in effects) == sorted(set(keys) - {"quick150"})
    assert {effect["note"] for effect in effects} == {"3 1 36 :key"}
    [parked] = await shared.history("quick150")
    assert (parked["outcome"], parked["error"]) == ("parked", "division by zero")


async def test_several_statements_keep_their_order_and_fail_as_one(shared):
    await shared.sql.execute("INSERT INTO account VALUES ('shared')")
    await shared.apply("""
        [action.several]
        retries = 0
        concurrency = 1
        sql = '''
            UPDATE account SET n = n + 1 WHERE id = 'shared';  -- a comment; with a semicolon
            INSERT INTO effect (key, due_at, note)
            SELECT :key, :due_at, n FROM account WHERE id = 'shared';
            SELECT :attempt / (:payload ->> 'by')::int;
        '''
    """)
    at = await shared.now()
    await shared.set_timers("several", {n: {"by": int(n != 70)} for n in range(101)}, at)
    await shared.settled("several")
    effects = await shared.effects("%")
    assert [int(effect["note"]) for effect in effects] == list(range(1, 101))
    assert {effect["due_at"] for effect in effects} == {at}
    assert await shared.outcomes("70") == ["parked"]


async def test_sql_that_is_broken_for_all_parks_nothing_and_recovers(shared):
    await shared.sql.execute("CREATE TABLE fragile (key text)")
    await shared.apply('[action.fragile]\nretries = 0\nsql = "INSERT INTO fragile VALUES (:key)"')
    await shared.sql.execute("ALTER TABLE fragile RENAME TO moved")
    await shared.set_timers("fragile", quick(3))
    broken = "SELECT error FROM lapse.broken WHERE subject = 'action.fragile'"
    assert "does not exist" in await until(lambda: shared.db.fetchval(broken))
    explained = json.loads((await shared.cli("explain", "fragile", "quick0", "--json")).stdout)
    assert "does not exist" in explained["reasons"][-1]
    await shared.sql.execute("ALTER TABLE moved RENAME TO fragile")
    await shared.settled("fragile")
    assert await shared.outcomes("quick%") == ["done"] * 3


async def test_a_firing_that_goes_wrong_leaves_nothing_and_its_neighbours_commit_once(shared):
    await warm_up(shared)
    errors = {
        "swallow": "caught an SQL error",
        "orphan": "violates foreign key",
        "two_at_once": "another operation is in progress",
        "close": "must not close `db`",
        "exit": "SystemExit",
        "leak_cancellation": "CancelledError",
        "fail_in_task_group": "ExceptionGroup",
    }
    payloads = {"flaky": {"fail": 1}}
    for trick in [*errors, "nest", "child_first", "veto", "give_up"]:
        payloads |= {trick: {"trick": trick}} | quick(4, f"quick-{trick}")
    await shared.set_timers(ACTION, payloads)
    await shared.settled(ACTION)

    for key, error in errors.items():
        history = await shared.history(key)
        assert [row["outcome"] for row in history] == ["failed", "parked"], key
        assert error in history[-1]["error"]
    assert await shared.outcomes("veto") == ["vetoed"]
    assert await shared.outcomes("give_up") == ["parked"]
    assert await shared.outcomes("flaky") == ["failed", "done"]
    others = [e["key"] for e in await shared.effects("%") if e["key"][:4] not in {"warm", "quic"}]
    assert sorted(others) == ["child_first", "flaky", "nest"]
    assert await each_happened_once(shared, "quick%", sum("quick" in key for key in payloads))
    assert set(await shared.outcomes("quick%")) == {"done"}


async def test_a_failed_task_group_does_not_make_its_neighbour_look_cancelled_by_us(shared):
    await warm_up(shared)
    tricks = ["fail_in_task_group", "leak_cancellation"] * 3
    await shared.set_timers(ACTION, {f"pair{n}": {"trick": t} for n, t in enumerate(tricks)})
    await shared.settled(ACTION)
    assert sorted(await shared.outcomes("pair%")) == ["failed"] * 6 + ["parked"] * 6


async def test_a_handler_that_ends_the_transaction_is_parked_and_commits_nothing(shared):
    await warm_up(shared)
    tricks = {"commit": {"trick": "commit"}, "roll_back": {"trick": "roll_back"}}
    await shared.set_timers(ACTION, quick(20) | tricks)
    await shared.settled(ACTION)
    for key in tricks:
        [parked] = await shared.history(key)
        assert parked["outcome"] == "parked"
        assert "ran COMMIT or ROLLBACK" in parked["error"]
        assert not await shared.effects(key)
    assert await each_happened_once(shared, "quick%", 20)


async def test_a_slow_firing_holds_up_none_of_its_neighbours(shared):
    await warm_up(shared)
    await shared.set_timers(ACTION, quick(20) | {"quick10-slow": {"gate": "open"}})
    assert await shared.outcomes("quick%", at_least=20) == ["done"] * 20
    await shared.open_gate("open")
    await shared.settled(ACTION)
    assert await each_happened_once(shared, "quick%", 21)
    assert await shared.outcomes("%-slow") == ["done"]


async def test_a_list_handler_gets_lists_and_a_bad_firing_in_one_fails_alone(shared):
    await shared.set_timers("transactional_list", quick(45) | {"quick22": {"fail": 1}})
    await shared.settled("transactional_list")
    assert await each_happened_once(shared, "quick%", 44)
    assert max(call["neighbours"] for call in await shared.calls("quick%")) == 9
    assert await shared.outcomes("quick22") == ["parked"]


async def test_lapse_yields_to_the_application_and_that_uses_no_attempt(shared):
    await shared.sql.execute("INSERT INTO account VALUES ('held'), ('paid')")
    async with shared.sql.acquire() as conn, conn.transaction():
        await conn.execute("SELECT FROM account FOR UPDATE")
        await shared.set_timers(ACTION, {key: {"trick": "credit"} for key in ("held", "paid")})
        await shared.calls("held", at_least=3)
        # The other order of locks, which would be a deadlock if the worker waited.
        await until(lambda: lapse.cancel_timer(conn, "paid", ACTION))
    await shared.settled(ACTION)
    [done] = await shared.history("%")
    assert (done["key"], done["outcome"], done["attempt"]) == ("held", "done", 1)
    credited = await shared.sql.fetch("SELECT id, n FROM account WHERE id IN ('held', 'paid')")
    assert dict(map(tuple, credited)) == {"held": 1, "paid": 0}
