"""Slow transactional actions leave connections for the others."""

SLOW = ["slow_a", "slow_b", "slow_c"]


async def test_three_stuck_actions_with_much_waiting_do_not_hold_up_a_fourth(fleet):
    await fleet.sql.execute("""
        CREATE TABLE tally AS SELECT 0 AS n;
        CREATE PROCEDURE hang() LANGUAGE sql AS 'SELECT pg_sleep(170)'""")
    stuck = "".join(f'action.{name}.sql = "CALL hang()"\n' for name in SLOW)
    await fleet.apply(stuck + 'action.quick.sql = "UPDATE tally SET n = n + 1"')
    await fleet.start("standalone")
    await fleet.sql.execute(
        """SELECT lapse.set_timer(key::text, action, now())
           FROM generate_series(1, 30) key, unnest($1::text[]) action""",
        SLOW,
    )
    hanging = """SELECT count(*) FROM pg_stat_activity
                 WHERE wait_event = 'PgSleep' AND datname = current_database()"""
    await fleet.until(f"SELECT ({hanging}) >= 9", True)

    for done in (1, 2, 3):
        await fleet.sql.execute("SELECT lapse.set_timer('k', 'quick', now() + interval '100ms')")
        await fleet.until("SELECT n FROM tally", done)
    assert await fleet.sql.fetchval(hanging) <= 9 + 2 * len(SLOW)
