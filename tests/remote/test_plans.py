"""Plans that were made while the remote tables were empty stay cheap once they have filled."""

from datetime import UTC, datetime, timedelta

from lapse_runtime.store import remote
from lapse_worker.dispatch.executor import CLAIM_SETTINGS
from tests.support.waiting import until

READ = """
SELECT sum(pg_stat_get_xact_blocks_fetched(oid) + pg_stat_get_xact_tuples_returned(oid))
FROM pg_class WHERE relname ~ '^(timer|remote|lease)'"""
FILL = """
SELECT lapse.set_timers(array_agg(gen_random_uuid()), 'a', array_agg(now()))
FROM generate_series(1, $1)"""


async def until_nobody_can_see_the_past(session):
    """An index entry is marked dead only then. Transactions in other databases count too."""
    now = await session.fetchval("SELECT pg_current_xact_id()::text")
    is_past = f"SELECT pg_snapshot_xmin(pg_current_snapshot()) > '{now}'"
    await until(lambda: session.fetchval(is_past), patience=150)


async def test_each_step_reads_only_its_own_rows(fleet):
    await fleet.apply("action.a.remote = true")
    tables = [
        "timer",
        "lease",
        "remote_offer",
        "remote_attempt",
        "remote_heartbeat",
        "remote_outcome",
    ]
    for table in tables:
        await fleet.sql.execute(f"ALTER TABLE lapse.{table} SET (autovacuum_enabled = false)")
        await fleet.sql.execute(f"VACUUM ANALYZE lapse.{table}")
    revision = await fleet.sql.fetchval("SELECT catalog_revision FROM lapse.installation")
    later, costs = datetime.now(UTC) + timedelta(hours=1), {}

    async def offer(session, count):
        await session.execute(FILL, count)
        ids = await session.fetchval("SELECT array_agg(id) FROM lapse.timer")
        await remote.offer(session, "a", ids, [], revision, later)
        return ids[:1]

    async def go_through(session, timers):
        async def step(name, run, settings="SELECT"):
            async with session.connection.transaction():
                await session.execute(settings)
                before = await session.fetchval(READ)
                result = await run
                costs[name] = await session.fetchval(READ) - before
            return result

        await step("look", remote.still_offered(session, timers), CLAIM_SETTINGS)
        token = await step("claim", session.fetchval("SELECT token FROM lapse.claim('a')"))
        await step("heartbeat", session.execute("SELECT lapse.heartbeat($1)", [token]))
        await step("finish", session.execute("SELECT lapse.finish($1)", token))
        assert await step("collect", remote.take_outcomes(session, "a"), CLAIM_SETTINGS)

    async with fleet.db.session(timeout=120) as session:
        for _ in range(7):  # after five runs PostgreSQL may keep one plan
            await go_through(session, await offer(session, 1))
        await offer(session, 15_000)
        await session.execute("SELECT lapse.claim('a', 1000) FROM generate_series(1, 5)")
        await until_nobody_can_see_the_past(session)
        await go_through(session, await offer(session, 1))  # passes the claimed ones' dead entries
        await go_through(session, [15_000])
    assert all(0 < cost < 150 for cost in costs.values()), costs


async def test_offering_timers_does_not_read_the_outcomes_that_wait(fleet):
    await fleet.apply("action.a.remote = true")
    await fleet.sql.execute(FILL, 201)
    revision = await fleet.sql.fetchval("SELECT catalog_revision FROM lapse.installation")
    later = datetime.now(UTC) + timedelta(hours=1)
    async with fleet.db.transaction(timeout=120) as session:
        await remote.offer(session, "a", range(1, 201), [], revision, later)
        await session.execute(
            "SELECT lapse.finish((lapse.claim('a')).token) FROM generate_series(1, 200)"
        )
        assert await session.fetchval("SELECT count(*) FROM lapse.remote_outcome") == 200
        await session.execute(CLAIM_SETTINGS)
        before = await session.fetchval(READ)
        assert not await remote.has_uncollected_run(session, "a", [201])
        assert await session.fetchval(READ) - before < 150
