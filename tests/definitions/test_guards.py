"""A slip in a file, or a value that means "never", must not destroy data."""

import json

import pytest

from lapse.operations.definitions import edits
from lapse.operations.definitions.backlog import MOST_FOR_AN_EDIT
from lapse_schemas.errors import Invalid
from tests.definitions.test_apply import cli_apply, definitions
from tests.expiries.helpers import (
    COUNTED,
    column,
    counts,
    create_tables,
    expiry,
    insert,
    section,
    until_done,
    until_swept,
)
from tests.support.fleet import TESTER

MANY = MOST_FOR_AN_EDIT + 1
DELETE = {"set": None, "delete": True}
SLIPS = {
    "offset": ({"offset": "12w"}, {"offset": "12m"}),
    "where": ({"where": "done"}, {"where": "NOT done"}),
    "where that may fail": ({"where": "n + 1 < 0"}, {"where": "n + 1 > 0"}),
    "standing backlog": ({"offset": "1w", "backlog": "run"}, {"backlog": "run"}),
    "unskipping": ({"backlog": "skip"}, {"backlog": "run"}),
    "too_late": ({"too_late": "1m"}, {}),
    "deadline": ({"deadline": "done_at", "backlog": "run"}, {"backlog": "run"}),
    "table": ({"table": "empty", "backlog": "run"}, {"backlog": "run"}),
    "set to delete": ({}, DELETE),
    "closed window": ({"offset": "1w"}, {"zone": "UTC", "window": "00:00-00:01"}),
}


@pytest.mark.parametrize("is_paused", [False, True])
async def test_an_edit_that_would_fire_many_rows_must_be_accepted(fleet, is_paused):
    await create_tables(fleet, "doc", "empty")
    await insert(fleet, "doc", range(MANY))
    for place, (before, after) in enumerate(SLIPS.values()):
        name = f"e{place}"
        await fleet.apply(expiry(name, **{"table": "doc"} | before))
        await edits.set_enabled(fleet.db, name, not is_paused, TESTER)
        stored, edited = await definitions(fleet), expiry(name, **{"table": "doc"} | after)
        with pytest.raises(Invalid, match=f"for {MANY} rows, such as .*--accept-backlog {name}`"):
            await fleet.apply(edited)
        assert await definitions(fleet) == stored
        [report] = await fleet.apply(edited, accept_backlog=[name])
        assert (report.outcome, report.overdue) == ("edit", MANY)


async def test_rows_that_were_due_anyway_need_no_accepting(fleet):
    await create_tables(fleet, "doc")
    await insert(fleet, "doc", range(1_000), "-1d")
    await insert(fleet, "doc", range(-MOST_FOR_AN_EDIT, 0), "-1h")
    await fleet.apply(expiry("doc", offset="2h"))
    for fields in [{"offset": "2h", "rate": "5/s"}, {}, {"where": "NOT done AND id > 5"}]:
        await fleet.apply(expiry("doc", **fields))
    with pytest.raises(Invalid, match="Did you mean 'doc'"):
        await fleet.apply(expiry("doc"), accept_backlog=["docs"])


async def test_apply_shows_the_rows_and_the_tables_that_cascades_reach(fleet):
    await create_tables(fleet, "doc", more=", code text UNIQUE")
    await insert(fleet, "doc", range(1, MANY + 1))
    await fleet.sql.execute("""
        CREATE TABLE page (id int PRIMARY KEY, doc int REFERENCES doc ON DELETE CASCADE)
            PARTITION BY RANGE (id);
        CREATE TABLE page_1 PARTITION OF page DEFAULT;
        CREATE TABLE word (page int REFERENCES page ON DELETE SET NULL);
        CREATE TABLE link (code text REFERENCES doc (code) ON UPDATE CASCADE);
        CREATE INDEX ON doc (at, id)""")
    [report] = await fleet.apply(expiry("doc", set='"code" = NULL, done = true'), dry_run=True)
    assert report.cascades == ["updates public.link"]
    [report] = await fleet.apply(expiry("doc", set="done = code IS NULL"))
    assert report.cascades == []

    refusal = await cli_apply(fleet, expiry("doc", **DELETE), expect=1)
    assert "deletes from public.doc; deletes from public.page; updates public.word." in refusal
    shown = await cli_apply(fleet, expiry("doc", **DELETE), "--accept-backlog", "doc")
    assert f"Overdue now: {MANY} rows, such as 1, 2, 3\n" in shown
    assert "By cascade it also deletes from public.page.\n" in shown


NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("value", "unit", "said"),
    [
        (NOW * 10**6, "ms", 'Write unit = "us"'),
        (NOW * 10**9, "s", 'Write unit = "ns"'),
        (NOW, "ns", 'Write unit = "s"'),
        (20301231, "s", "to_date"),
        (20301231235959, "ms", "'YYYYMMDDHH24MISS'"),
    ],
)
async def test_a_unit_that_the_data_contradicts_is_refused(fleet, value, unit, said):
    await fleet.sql.execute(f"""
        CREATE TABLE item (id serial PRIMARY KEY, at bigint, {COUNTED});
        INSERT INTO item (at) SELECT unnest('{{0, -1, NULL, {2**63 - 1}}}'::bigint[])
        FROM generate_series(1, 500)""")
    await fleet.apply(expiry("item", unit=unit), dry_run=True)
    await fleet.sql.execute(f"INSERT INTO item (at) VALUES ({value})")
    with pytest.raises(Invalid, match=f"unit: at holds values such as {value}.*{said}"):
        await fleet.apply(expiry("item", unit=unit))


NEVER = {  # a type, its fields, values that often mean "never", and values that are overdue
    "timestamptz": (
        {},
        ["0001-01-01Z", "1970-01-01Z", "1979-12-31 23:59Z"],
        ["-infinity", "1980-01-01Z"],
    ),
    "date": (
        {"zone": "UTC", "day": "end"},
        ["0001-01-01", "1900-01-01"],
        ["-infinity", "2020-01-01"],
    ),
    "bigint": ({"unit": "ms"}, ["0", "-1", "3600"], ["1600000000000"]),
    "numeric": ({"unit": "s"}, ["0", "-1"], ["1600000000.5"]),
}


async def test_rows_due_before_1980_are_left_alone_and_reported(fleet):
    await create_tables(fleet, "canary")
    for type, (_, never, overdue) in NEVER.items():
        await fleet.sql.execute(f"""
            CREATE TABLE of_{type} (id serial PRIMARY KEY, at {type}, {COUNTED});
            INSERT INTO of_{type} (at) SELECT unnest(ARRAY{never + overdue})::{type}""")

    def file(**more):
        return "".join(expiry(f"of_{type}", **case[0], **more) for type, case in NEVER.items())

    *reports, _ = await fleet.apply(file() + expiry("canary"))
    for report, (_, never, overdue) in zip(reports, NEVER.values(), strict=True):
        assert report.overdue == len(overdue)
        assert f"It leaves alone {len(never)} rows, such as 1, due before 1980." in report.notes[0]
    await fleet.start("standalone", LAPSE_HISTORY_RETENTION="4s")
    for type, (_, never, _) in NEVER.items():
        await until_done(fleet, f"of_{type}", f"id > {len(never)}")
    await until_swept(fleet, "canary")
    for type, (_, never, overdue) in NEVER.items():
        changed = await column(fleet, f"SELECT n FROM of_{type} ORDER BY id")
        assert changed == [0] * len(never) + [1] * len(overdue)
    await fleet.until("SELECT count(*) FROM lapse.left_alone", len(NEVER))
    assert "of_bigint leaves alone 3 rows" in (await fleet.cli("status")).stdout

    await fleet.apply(file(before_1980="skip"))
    assert json.loads((await fleet.cli("status", "--json")).stdout)["concerns"] == []
    await fleet.apply(file(before_1980="run"))
    for type in NEVER:
        await until_done(fleet, f"of_{type}")


async def test_a_reminder_that_is_pruned_and_applied_again_repeats_nothing(fleet):
    await create_tables(fleet, "coupon", "canary")
    await insert(fleet, "coupon", [1, 2])
    rest = expiry("canary") + section(
        "action.remind", sql="UPDATE coupon SET n = n + 1 WHERE id = :key::int"
    )
    reminder = expiry("coupon", set=None, action="remind", too_late="6h")
    await fleet.apply(rest + reminder)
    await fleet.start("standalone", LAPSE_HISTORY_RETENTION="4s")
    await fleet.until("SELECT sum(n) FROM coupon", 2)

    await fleet.apply(rest, prune=True)
    await insert(fleet, "coupon", [3])
    await fleet.apply(rest + reminder)
    await fleet.until("SELECT n FROM coupon WHERE id = 3", 1)
    assert await counts(fleet, "coupon") == {1: 1, 2: 1, 3: 1}

    await fleet.apply(rest, prune=True)
    await fleet.sql.execute("UPDATE lapse.pruned_expiry SET keep_until = now()")
    await fleet.until("SELECT count(*) FROM lapse.mark", 0)


async def test_a_long_offset_does_not_make_0_due_and_a_stray_unit_is_reported(fleet):
    await fleet.sql.execute(f"""
        CREATE TABLE item (id serial PRIMARY KEY, at bigint, {COUNTED});
        INSERT INTO item (at) VALUES (0), (200000000), ({NOW}), ({NOW}), ({NOW * 10**6}),
                                     (999999999999), ({2**63 - 1})""")
    [report] = await fleet.apply(expiry("item", unit="s", offset="3660d"))
    assert report.overdue_keys == ["2"]
    assert "as a row due before 1980" in (await fleet.cli("explain", "item", "1")).stdout
    assert "1 row, such as 1, due before 1980" in report.notes[0]
    assert "1 row, such as 5, whose deadline seems to be in a finer `unit`" in report.notes[1]
