"""The examples do what their README says. To save time, they share one process."""

from functools import partial
from pathlib import Path

from lapse.operations.definitions import schedule_edits
from tests.support.fleet import TESTER
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
OUTCOMES = {
    "coupons": (
        "SELECT code, state, version FROM coupon WHERE version > 0 ORDER BY id",
        [("SOON", "expired", 1), ("OVERDUE", "expired", 1)],
    ),
    "stories": (
        "SELECT caption, is_visible FROM story ORDER BY id",
        [("almost a day old", False), ("from last night", True)],
    ),
    "points": (
        """SELECT grant_id, amount, remaining
           FROM point_ledger JOIN point_grant ON id = grant_id ORDER BY id""",
        [(1, -300, 0), (4, -40, 0)],
    ),
    "reminder": (
        "SELECT key, outcome FROM lapse.history WHERE action = 'send_reminder'",
        [("1", "done")],
    ),
    "daily-report": ("SELECT DISTINCT sales, revenue FROM daily_report", [(2, 200)]),
}


async def test_the_examples_do_what_they_say(fleet):
    fleet.use_app("""
        from points.handlers import app as points
        from reminder.handlers import app

        app.handlers |= points.handlers
    """)
    await fleet.start("standalone", PYTHONPATH=str(EXAMPLES), PYTHONDONTWRITEBYTECODE="1")
    for example in OUTCOMES:
        await fleet.sql.execute((EXAMPLES / example / "schema.sql").read_text())
        await fleet.apply((EXAMPLES / example / "lapse.toml").read_text(), create_indexes=True)
    await schedule_edits.run_now(fleet.db, "daily-report", TESTER)

    async def rows(query):
        return list(map(tuple, await fleet.sql.fetch(query)))

    for query, expected in OUTCOMES.values():
        await until(partial(rows, query), expected)
    [mail] = (fleet.directory / "mails.txt").read_text().splitlines()
    assert mail.endswith(" tomorrow@example.com Your trial ends tomorrow.")
