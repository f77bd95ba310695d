"""Leased handlers while workers come, go, block, freeze and die."""

import asyncio
import signal

import pytest

from lapse.operations.reports.explain import explain
from tests.actions.driver import seconds
from tests.support.waiting import until

SHORT = {"LAPSE_LEASE": "3s", "LAPSE_DRAIN": "1500ms"}


async def test_a_long_run_outlives_rebalances_and_a_blocked_loop_but_not_a_kill(own):
    _, first = await own.start("producer", "worker", **SHORT)
    await own.set_timers("leased", {"long": {"gate": "long"}, "killed": {"gate": "killed"}})
    await own.set_timers("threaded", {"long-thread": {"gate": "long"}})
    await own.set_timers("transactional", {"killed-inside": {"gate": "killed"}})
    await own.schedule("killed-job", action="leased", delay="10ms", payload={"gate": "killed"})
    await own.calls("%", at_least=5)
    await own.set_timers("leased", {"long-block": {"block": 3.5}})  # longer than the lease
    await own.calls("long-block", at_least=1)
    await own.start("worker", **SHORT)
    await own.open_gate("long")
    assert await own.outcomes("long%", at_least=3) == ["done"] * 3
    assert len(await own.calls("long%")) == len(await own.effects("long%")) == 3

    await first.stop(signal.SIGKILL)
    await own.open_gate("killed")
    assert await own.outcomes("killed", at_least=2) == ["interrupted", "done"]
    assert (await own.outcomes("killed-job", at_least=3))[:3] == ["interrupted", "done", "done"]
    assert await own.outcomes("killed-inside", at_least=1) == ["done"]
    assert len(await own.effects("killed")) == len(await own.effects("killed-inside")) == 1
    lost, repeated = await own.calls("killed")
    assert (repeated["firing_id"], repeated["attempt"]) == (lost["firing_id"], 2)


@pytest.mark.slow
async def test_a_frozen_worker_that_wakes_has_its_handler_cancelled(own):
    _, *workers = await own.start("producer", "worker", "worker", **SHORT)
    await own.set_timers("leased", {"job": {"gate": "open"}})
    [call] = await own.calls("job", at_least=1)
    [frozen] = [worker.popen for worker in workers if worker.popen.pid == call["pid"]]
    frozen.send_signal(signal.SIGSTOP)
    await own.history("job", at_least=1)
    frozen.send_signal(signal.SIGCONT)
    assert await own.heard("job", at_least=1) == ["cancelled"]
    await own.open_gate("open")
    await own.settled("leased")
    assert await own.outcomes("job") == ["interrupted", "done"]
    assert len(await own.effects("job")) == 1


async def test_sigterm_drains_and_what_is_left_waits_for_a_worker_with_the_handler(own):
    lacking = own.spawn("worker", LAPSE_APP="")
    _, leaving = await own.start("producer", "worker", LAPSE_DRAIN="3s")
    await own.set_timers("leased", {"brief": {"gate": "brief"}, "endless": {"gate": "endless"}})
    await own.set_timers("threaded", {"endless-thread": {"linger": 3600}})
    await own.set_timers("transactional", {"brief-inside": {"gate": "brief"}})
    await own.calls("%", at_least=4)
    await own.effects("endless-thread", at_least=1)

    stopping = asyncio.create_task(leaving.stop())
    await until(lambda: leaving.events("draining"))
    await own.open_gate("brief")
    assert await stopping == 0
    assert await own.outcomes("brief%") == ["done"] * 2
    assert await own.outcomes("endless%") == ["interrupted"] * 2
    assert await own.heard(str(leaving.popen.pid)) == ["closed"]

    await own.apply('[action.plain]\nsql = "INSERT INTO effect (key) VALUES (:key)"')
    await own.set_timers("plain", {"plain": {}}, await own.now() + seconds(0.5))
    [ran] = await own.history("plain", at_least=1)
    assert f"-{lacking.popen.pid}-" in ran["worker"]
    explained = await explain(own.db, "leased", "endless")
    assert "No running worker can run the action 'leased'" in explained.reasons[-1]

    await own.open_gate("endless")
    await own.start("worker")
    assert await own.outcomes("endless%", at_least=4) == ["interrupted"] * 2 + ["done"] * 2
