"""Plans that were made while the timer table was empty stay cheap once it has filled."""

from datetime import UTC, datetime, timedelta

from lapse_producer.scan.pages import SCAN_SETTINGS
from lapse_runtime.store import timers
from lapse_runtime.store.scan_sql import timers_of
from lapse_worker.dispatch.executor import CLAIM_SETTINGS

NOON = datetime(2020, 6, 1, 12, tzinfo=UTC)
FILL = """
SELECT lapse.set_timers(array_agg(i::text), 'a', array_agg($1::timestamptz + i * interval '1s'))
FROM generate_series(1, 20000) i"""
READ = """
SELECT sum(pg_stat_get_xact_blocks_fetched(oid) + pg_stat_get_xact_tuples_returned(oid))
FROM pg_class WHERE relname LIKE 'timer%'"""


async def test_a_burst_after_a_vacuum_is_scanned_claimed_and_cancelled_by_index(fleet):
    await fleet.apply('action.a.sql = "SELECT 1"')
    await fleet.sql.execute("ALTER TABLE lapse.timer SET (autovacuum_enabled = false)")
    await fleet.sql.execute("VACUUM ANALYZE lapse.timer")
    sql, later = timers_of("lapse", "a"), NOON + timedelta(hours=3)
    window = later, later + timedelta(days=1)

    async def claim(session):
        if locked := await timers.lock(session, "a", [15_000], of_schedules=False):
            await session.execute("RESET ALL")  # as among a user's statements
            await timers.delete(session, locked)

    hot = {
        "claim": (CLAIM_SETTINGS, claim),
        "cancel": ("SELECT", lambda s: s.execute("SELECT lapse.cancel_timer('9999', 'a')")),
        "probe": (SCAN_SETTINGS, lambda s: s.fetch(f"SELECT {sql.any_due}", *window)),
        "page": (SCAN_SETTINGS, lambda s: s.fetch(sql.first_page, *window, 5)),
    }

    async def costs(session):
        found = {}
        for name, (settings, run) in hot.items():
            async with session.connection.transaction():
                await session.execute(settings)
                before = await session.fetchval(READ)
                await run(session)
                found[name] = await session.fetchval(READ) - before
        return found

    async with fleet.db.session(timeout=60) as session:
        for _ in range(7):  # after five runs PostgreSQL may keep one plan
            await costs(session)
        await fleet.sql.execute(FILL, NOON)
        found = await costs(session)
    assert all(0 < cost < 40 for cost in found.values()), found
    assert await fleet.sql.fetchval("SELECT count(*) FROM lapse.timer") == 19_998
