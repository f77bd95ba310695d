"""The checker, given effects whose faults are known."""

from datetime import UTC, datetime, timedelta

from tests.chaos import checker
from tests.chaos.stage import HERE

DUE = datetime(2030, 1, 1, tzinfo=UTC)
CRASH = DUE + timedelta(seconds=10), DUE + timedelta(seconds=20)

# The promise's fate; each effect's seconds after DUE, firing id, attempt, and whether it is
# outside the database; and the breach.
CASES = [
    ("once", [(0, "a", None, False)], None),
    ("once", [], "lost"),
    ("once", [(-0.000001, "a", None, False)], "early"),
    ("never", [], None),
    ("never", [(1, "a", None, False)], "stale"),
    (None, [(1, "a", None, False)], "stale"),
    ("either", [], None),
    ("either", [(1, "a", None, False), (2, "b", None, False)], "doubled"),
    ("once", [(11, "a", None, False), (12, "a", None, False)], "doubled"),
    ("once", [(11, "a", 1, True), (25, "a", 2, True)], None),
    ("once", [(1, "a", 1, True), (12, "a", 2, True)], "doubled"),
    ("once", [(11, "a", 1, True), (12, "b", 2, True)], "doubled"),
    ("once", [(11, "a", 1, True), (12, "a", 1, True)], "doubled"),
]


async def test_the_checker_names_each_breach_and_allows_only_the_repeat_after_a_crash(fleet):
    await fleet.sql.execute((HERE / "shop.sql").read_text())
    for case in CASES:
        fate, effects, breach = case
        await fleet.sql.execute("TRUNCATE promise, effect")
        if fate:
            await fleet.sql.execute("INSERT INTO promise VALUES ('k', $1, 'x', $2)", DUE, fate)
        await fleet.sql.executemany(
            "INSERT INTO effect VALUES ('k', $1, $2, $3, $4, $5)",
            [
                (DUE, firing_id, attempt, DUE + timedelta(seconds=after), is_outside)
                for after, firing_id, attempt, is_outside in effects
            ],
        )
        verdict = await checker.check(fleet.sql, [CRASH])
        assert verdict.breaches == {name: name == breach for name in checker.BREACHES}, case
        assert await checker.is_waiting(fleet.sql) == (breach == "lost"), case
