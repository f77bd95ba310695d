"""A row on which `where` or the deadline's expression fails holds up no other, and no write."""

import json
import random
from dataclasses import replace

import pytest

from lapse_producer.scan.pages import BEGINNING, Stretch, read_page
from lapse_schemas.errors import Invalid
from lapse_schemas.safe_conditions import safe_part
from lapse_schemas.units import to_micros
from tests.expiries.helpers import COUNTED, column, create_tables, expiry, statements, until_done

WHERE = "NOT done AND NOT (meta ->> 'keep')::boolean"


@pytest.mark.parametrize(
    ("where", "safe"),
    [
        ("NOT done -- live", "NOT done"),
        ("state IN ('a', 'b') AND n BETWEEN -1 AND 5 AND t.x IS NULL", ...),
        ("state = 'a'::mood OR meta ->> 'k' LIKE 'a%' OR coalesce(\"A/b\", 0) <> 0", ...),
        (WHERE, "NOT done"),
        ("a BETWEEN 1 AND 10 / b AND c", "c"),
        ("a AND b OR 1 / c > 0", None),
        ("CASE WHEN a AND b THEN f(c) END AND d", "d"),
        ("a AND n - 1 > 0 AND -n > 0 AND x LIKE y AND x ~ y AND CAST(x AS int) = 1", "a"),
        ("a AND at < now() AND at < 'now' AND at AT TIME ZONE tz > b AND c < current_date", "a"),
        ("a AND id IN (SELECT id FROM t) AND x LIKE '\\' AND raw ->> 'k' = ''", "a"),
    ],
)
def test_only_comparisons_are_safe(where, safe):
    assert safe_part(where, {"raw"}) == (where if safe is ... else safe)


@pytest.mark.parametrize("seed", range(3))
async def test_pages_and_counts_take_in_exactly_the_rows_that_match_or_fail(fleet, seed):
    chance = random.Random(seed)
    await fleet.sql.execute(f"""
        CREATE TABLE item (id int, part text, at timestamptz, meta jsonb, {COUNTED},
                           PRIMARY KEY (id, part)) PARTITION BY LIST (part);
        CREATE TABLE item_a PARTITION OF item FOR VALUES IN ('a');
        CREATE TABLE item_b PARTITION OF item DEFAULT""")
    await fleet.apply(expiry("item", where=WHERE), create_indexes=bool(seed))
    times = ["-infinity", "1970-01-01", "2020-01-01", "2021-01-01"]
    rows = [
        (id, chance.choice("ab"), chance.choice(times), keep)
        for id, keep in enumerate(chance.choices(["true", "false", "?"], [60, 5, 1], k=3_000))
    ]
    await fleet.sql.executemany(
        "INSERT INTO item VALUES ($1, $2, $3::text::timestamptz, $4)",
        [(*row[:3], json.dumps({"keep": row[3]})) for row in rows],
    )
    wanted = [
        f'[{id}, "{part}"]'
        for id, part, at, keep in sorted(rows, key=lambda row: row[2])
        if keep != "true" and at != "1970-01-01"
    ]
    sql = (await statements(fleet))["item"]
    now = await fleet.sql.fetchval("SELECT now()")
    stretch, found = Stretch(BEGINNING, to_micros(now)), []
    while not stretch.exhausted:
        page = read_page(fleet.db, replace(sql, tolerant=True), stretch, 40, to_micros(now))
        found += (await page)[0]
    assert found == wanted
    assert await fleet.sql.fetchval(sql.overdue, 10_000) == len(wanted)
    assert await fleet.sql.fetchval(sql.overdue, 7) == 7
    [report] = await fleet.apply(expiry("item", where=WHERE))
    assert any("`where` fails on some rows" in note for note in report.notes)

    await fleet.sql.execute("ALTER TABLE item DROP meta")
    with pytest.raises(Exception, match='column "meta" does not exist'):
        await fleet.sql.fetchval(sql.overdue, 7)


async def test_a_row_on_which_where_fails_is_parked_and_the_others_fire(fleet):
    await create_tables(fleet, "item", more=", meta jsonb")
    await fleet.apply(expiry("item", where=WHERE, retries=0), create_indexes=True)
    await fleet.start("standalone")
    for start, due_in in [(0, "-1h"), (100, "1s")]:
        await fleet.sql.execute(f"""
            INSERT INTO item (id, at, meta)
            SELECT {start} + i, now() + '{due_in}',
                   json_build_object('keep', CASE i WHEN 50 THEN '' ELSE (i > 90)::text END)
            FROM generate_series(1, 100) i""")
    await until_done(fleet, "item", "meta ->> 'keep' = 'false'")
    await fleet.until("SELECT array_agg(key ORDER BY key::int) FROM lapse.failure", ["50", "150"])
    assert await column(fleet, "SELECT sum(n) FROM item") == [2 * 89]
    assert "is parked" in (await fleet.cli("explain", "item", "50")).stdout


@pytest.mark.parametrize("is_indexed", [False, True])
async def test_a_row_whose_deadline_cannot_be_computed_is_written_and_reported(fleet, is_indexed):
    await create_tables(fleet, "item", more=", local timestamp, tz text")
    file = expiry("item", deadline="local AT TIME ZONE tz")
    await fleet.apply(file, create_indexes=is_indexed)
    await fleet.start("standalone", LAPSE_HISTORY_RETENTION="4s")
    await fleet.sql.execute("""
        INSERT INTO item (id, local, tz)
        VALUES (1, '2020-01-01', 'Mars/Olympus'), (2, '2020-01-01', 'Asia/Seoul'),
               (3, NULL, 'UTC')""")
    await until_done(fleet, "item", "id = 2")
    await fleet.until("SELECT count(*) FROM lapse.left_alone", 1)
    assert "1 row, such as 1, on which the `deadline`" in (await fleet.cli("status")).stdout
    await fleet.sql.execute("UPDATE item SET tz = 'UTC'")
    await until_done(fleet, "item", "id = 1")
    await fleet.until("SELECT count(*) FROM lapse.left_alone", 0)


@pytest.mark.parametrize(
    ("deadline", "said"),
    [
        ("greatest(at, now())", r"row alone, but has now\(\)"),
        ("(SELECT at)", "row alone, but has select"),
        ("coalesce(at, 'today')", "row alone, but has 'today'"),
        ("at + random() * interval '1s'", r"has random\(\)"),
        ("timestamptz '2030-01-01'", "an expression over columns"),
        ("at + ttl", 'column "ttl" does not exist'),
        ("at); DROP TABLE item; --", "unbalanced"),
        ("max(at)", "aggregate"),
        ("at::text", "the expression is text"),
        ("at::date", "is required, because the expression"),
    ],
)
async def test_an_expression_that_cannot_be_a_deadline_is_refused(fleet, deadline, said):
    await create_tables(fleet, "item")
    with pytest.raises(Invalid, match=said):
        await fleet.apply(expiry("item", deadline=deadline))
