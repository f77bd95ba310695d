"""What holds a firing back holds for a remote action too, even once the firing is on offer."""

import pytest

from lapse_runtime.store import concerns
from tests.support.waiting import until


async def test_a_pause_stops_claims_at_once(service):
    await service.start()
    await service.set_timers("a")
    await service.offered()
    await service.fleet.cli("pause", "settle")
    assert await service.try_claim() == []
    await service.offered(0)
    await service.fleet.cli("resume", "settle")
    assert [firing["key"] for firing in await service.claim()] == ["a"]


@pytest.mark.slow
async def test_a_rate_holds_for_a_service_that_comes_late(service):
    await service.start('rate = "10/s"')
    await service.set_timers(*map(str, range(100)))
    await service.fleet.until("SELECT now() - min(due_at) > '4s' FROM lapse.timer", True)
    await service.claim(35)
    took = "SELECT extract(epoch FROM max(started_at) - min(started_at)) FROM lapse.remote_attempt"
    assert await service.sql.fetchval(took) > 2


@pytest.mark.slow
async def test_a_firing_that_became_too_late_on_offer_is_missed(service):
    await service.start('too_late = "2s"')
    await service.set_timers("a")
    await service.fleet.until(
        "SELECT bool_and(now() - due_at > '2s') IS NOT FALSE FROM lapse.timer"
    )
    assert await service.try_claim() == []
    assert await service.outcomes(1) == ["missed"]


@pytest.mark.slow
async def test_a_fixed_delay_counts_from_the_finish(service):
    await service.start(more='[schedule.sync]\ndelay = "1s"\naction = "settle"')
    [first] = await service.claim()
    await service.finish(first)
    [second] = await service.claim()
    [run] = await service.history(1)
    waited = second["due_at"] - run["started_at"] - run["duration"]
    assert round(waited.total_seconds(), 2) == 1


async def test_only_a_worker_with_the_veto_offers_and_then_someone_must_claim(service):
    service.fleet.use_app("""
        import lapse
        app = lapse.App()

        @app.on("veto", action="settle")
        def is_frozen(firing):
            return firing.key == "frozen"
    """)
    await service.start()
    await service.lapse.stop()
    await service.fleet.start("standalone", LAPSE_APP="")
    await service.sql.execute("""
        SELECT lapse.set_timer(key, 'settle', now() - interval '1m')
        FROM unnest(ARRAY['frozen', 'open']) key""")
    assert "is_frozen" in await service.fleet.until("SELECT error FROM lapse.broken")
    assert await service.try_claim() == []

    async def unclaimed():
        return [c.name for c in await concerns.find(service.fleet.db) if c.state == "unclaimed"]

    await service.fleet.start("standalone")
    await until(unclaimed, ["settle"])
    assert [firing["key"] for firing in await until(service.try_claim)] == ["open"]
    assert await unclaimed() == []
    assert await service.outcomes(1) == ["vetoed"]


@pytest.mark.slow
async def test_reports_show_a_running_attempt_and_its_outcome_outlives_a_redefinition(service):
    await service.start()
    await service.set_timers("a")
    [firing] = await service.claim()
    assert "shop-1" in (await service.fleet.cli("explain", "settle", "a")).stdout
    assert "shop-1" in (await service.fleet.cli("overview", "--json")).stdout
    await service.lapse.stop()
    await service.fleet.apply('[action.settle]\nsql = "SELECT 1"')
    await service.finish(firing)
    await service.fleet.start("standalone")
    assert await service.outcomes(1) == ["done"]
