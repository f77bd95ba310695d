"""Which indexes `apply` accepts, and those that it makes."""

import asyncpg
import pytest

from lapse.operations.definitions.indexes import LARGE_TABLE
from lapse.operations.reports.doctor.work import check_definitions
from lapse_producer.scan.scanner import PAGE
from lapse_schemas.errors import Invalid
from tests.expiries.helpers import (
    COUNTED,
    column,
    create_tables,
    expiry,
    insert,
    statements,
    until_done,
)

INDEXES = (
    "SELECT indexdef FROM pg_indexes WHERE tablename = 'coupon' AND indexname <> 'coupon_pkey'"
)


async def test_a_large_table_is_refused_until_the_statement_shown_has_been_run(fleet):
    await create_tables(fleet, "coupon")
    await fleet.sql.execute(f"""
        INSERT INTO coupon SELECT generate_series(1, {LARGE_TABLE});
        CREATE INDEX ON coupon (at) WHERE done;  -- holds the wrong rows
        CREATE INDEX ON coupon (n, at)""")
    file = expiry("coupon", where="NOT done -- still live")
    with pytest.raises(Invalid, match="--create-indexes") as refusal:
        await fleet.apply(file)

    await fleet.sql.execute(str(refusal.value).splitlines()[-1])
    [report] = await fleet.apply(file)
    assert (report.outcome, report.notes) == ("create", [])


async def test_an_index_on_the_deadline_alone_will_do_even_for_a_shared_deadline(fleet):
    await create_tables(fleet, "coupon")
    await fleet.sql.execute("CREATE INDEX ON coupon (at)")
    [report] = await fleet.apply(expiry("coupon"))
    assert "Its own index would make scans cheaper" in report.notes[0]
    assert not (await statements(fleet))["coupon"].shape.index_orders_ties
    await fleet.start("standalone")
    await insert(fleet, "coupon", range(2 * PAGE + 1, 0, -1), "1s")
    await insert(fleet, "coupon", range(-2 * PAGE, 0))

    await until_done(fleet, "coupon")
    assert await column(fleet, "SELECT id FROM coupon WHERE n <> 1 OR done_at < at") == []


async def test_a_where_that_cannot_be_a_predicate_gets_a_full_index(fleet):
    await create_tables(fleet, "coupon")
    await fleet.apply(expiry("coupon", where="NOT done OR done_at < now()"), create_indexes=True)
    [index] = await column(fleet, INDEXES)
    assert index.endswith("(at, id)")


async def test_a_build_that_was_interrupted_is_picked_up(fleet):
    name = "쿠폰" * 10  # as long as a name can be
    await fleet.sql.execute(f"""
        CREATE TABLE coupon (id int PRIMARY KEY, at timestamptz, {COUNTED}) PARTITION BY RANGE (id);
        CREATE TABLE {name}_1 PARTITION OF coupon FOR VALUES FROM (0) TO (10);
        CREATE TABLE {name}_2 PARTITION OF coupon DEFAULT""")
    [report] = await fleet.apply(expiry("coupon"), dry_run=True)
    _, first, second, _ = report.notes[0].splitlines()
    await fleet.sql.execute(first)
    async with fleet.sql.acquire() as app, app.transaction(), fleet.sql.acquire() as builder:
        await app.execute("INSERT INTO coupon VALUES (11)")
        await builder.execute("SET lock_timeout = '50ms'")
        with pytest.raises(asyncpg.LockNotAvailableError):
            await builder.execute(second)

    await fleet.apply(expiry("coupon"), create_indexes=True)
    valid = """
        SELECT indisvalid FROM pg_index JOIN pg_partition_tree('coupon') ON relid = indrelid
        WHERE NOT indisprimary"""
    assert await column(fleet, valid) == [True] * 3
    assert (await statements(fleet))["coupon"].shape.index_orders_ties


@pytest.mark.parametrize("partitioning", ["", "PARTITION BY RANGE (id)"])
async def test_doctor_finds_the_indexes_that_edits_leave_behind(fleet, partitioning):
    async def follow_doctor():
        cures = [each.cure async for each in check_definitions(fleet.db) if each.level != "ok"]
        for statement in "".join(cures).splitlines():
            await fleet.sql.execute(statement)
        return len(await column(fleet, INDEXES))

    await fleet.sql.execute(
        f"CREATE TABLE coupon (id int PRIMARY KEY, at timestamptz, {COUNTED}) {partitioning}"
    )
    if partitioning:
        await fleet.sql.execute("CREATE TABLE every_coupon PARTITION OF coupon DEFAULT")
    by_expression = expiry("later", table="coupon", deadline="at + n * interval '1 day'")
    await fleet.apply(expiry("coupon") + by_expression, create_indexes=True)
    assert await follow_doctor() == 2
    await fleet.apply(expiry("coupon", where="NOT done AND n = 0"))  # the same index serves it
    assert await follow_doctor() == 2
    await fleet.apply(expiry("coupon", where="n = 0"), create_indexes=True)
    assert await follow_doctor() == 2
    await fleet.apply(expiry("coupon", where="n = 0"), prune=True)
    assert await follow_doctor() == 1
    assert (await column(fleet, INDEXES))[0].endswith("(n = 0)")
