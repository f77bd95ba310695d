"""History is kept for as long as the setting says."""


async def test_history_is_pruned_in_steps_and_only_past_its_retention(fleet):
    await fleet.sql.execute("""
        INSERT INTO lapse.run (started_at, ended_at, earliest_due_at, size, origin, source,
                               outcome, worker, keys)
        SELECT at, at, at, 1, 'timer', 'a', 'done', 'w', ARRAY[age]
        FROM (VALUES ('61 minutes', 5000), ('50 minutes', 3)) AS ages (age, runs),
             generate_series(1, runs), LATERAL (SELECT now() - age::interval AS at) run""")
    fleet.spawn("standalone", LAPSE_HISTORY_RETENTION="1h")
    await fleet.until("SELECT count(*) FROM lapse.history WHERE key = '61 minutes'", 0)
    assert await fleet.sql.fetchval("SELECT count(*) FROM lapse.history") == 3
