"""History is kept for as long as the setting says."""

from lapse.operations import timers
from tests.support.fleet import TESTER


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


async def test_only_the_change_logs_old_entries_about_timers_are_pruned(fleet):
    await fleet.apply('action.note.sql = "SELECT 1"')
    for key in "old", "new":
        await fleet.sql.execute("UPDATE lapse.change SET at = at - interval '8 days'")
        await timers.set_timer(fleet.db, "note", key, {"at": "2100-01-01T00:00:00Z"}, TESTER)
    await fleet.start("standalone")
    subjects = "SELECT array_agg(subject ORDER BY id) FROM lapse.change"
    await fleet.until(subjects, ["action.note", "timer.note/new"])
