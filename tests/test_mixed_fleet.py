"""A source is scanned by a producer whose hints reach a worker that can act on them."""

ACTIONS = [f"count{number}" for number in range(12)]
APP = f"""
import lapse

app = lapse.App()

for name in {ACTIONS}:

    @app.action(name, transactional=True)
    async def count(firing, db):
        await db.execute("UPDATE tally SET n = n + 1")
"""


async def test_the_one_standalone_that_has_the_handlers_gets_all_of_their_timers(kafka_fleet):
    fleet = kafka_fleet
    await fleet.sql.execute("CREATE TABLE tally AS SELECT 0 AS n")
    await fleet.start("producer", "standalone")
    fleet.use_app(APP)
    await fleet.start("standalone")

    await fleet.sql.execute(
        f"SELECT {fleet.namespace}.set_timer('k', action, now()) FROM unnest($1::text[]) action",
        ACTIONS,
    )
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.timer", 0)
    assert await fleet.sql.fetchval("SELECT n FROM tally") == len(ACTIONS)
