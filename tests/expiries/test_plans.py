"""The statements that run all the time read only the rows that they are about."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from lapse_producer.scan.pages import SCAN_SETTINGS
from lapse_worker.dispatch.executor import CLAIM_SETTINGS
from tests.expiries.helpers import COUNTED, counts, expiry, statements

ROWS, WANTED = 20_000, 20
MOST_ROWS, MOST_PAGES = 5 * WANTED, 25 * WANTED
NOON = datetime(2020, 6, 1, 12, tzinfo=UTC)
PLAIN = "CREATE TABLE item (id bigint PRIMARY KEY, shop int, at {type}, {counted})"
PAIR = "CREATE TABLE item (id bigint, shop int, at {type}, {counted}, PRIMARY KEY (shop, id))"
PARTS = f"""{PAIR} PARTITION BY HASH (id);
    CREATE TABLE item_0 PARTITION OF item FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE item_1 PARTITION OF item FOR VALUES WITH (MODULUS 2, REMAINDER 1)"""
CASES = {  # the table, its deadline's type and value, the expiry's fields, and its own index
    "plain": (PLAIN, "timestamptz", "at", {}, None),
    "composite": (PAIR, "timestamptz", "at", {}, None),
    "partitioned": (PARTS, "timestamptz", "at", {}, None),
    "local": (PLAIN, "timestamp", "at AT TIME ZONE 'Asia/Seoul'", {"zone": "Asia/Seoul"}, None),
    "epoch": (PLAIN, "bigint", "extract(epoch FROM at)", {"unit": "s"}, None),
    "deadline alone": (PLAIN, "timestamptz", "at", {}, "(at)"),
    "not partial": (PLAIN, "timestamptz", "at", {}, "(at, id)"),
    "composite, not partial": (PAIR, "timestamptz", "at", {}, "(at, shop, id)"),
}
# Pages as well as rows: an index that is walked from end to end may still return few.
PAGES_AND_ROWS_READ = """
SELECT sum(pg_stat_get_xact_blocks_fetched(oid)), sum(pg_stat_get_xact_tuples_returned(oid))
FROM pg_class WHERE relname LIKE 'item%' OR relname LIKE 'mark%'
"""


@pytest.mark.parametrize("case", CASES)
async def test_plans_made_for_an_empty_table_stay_cheap_when_it_fills(fleet, case):
    table, type, value, fields, index = CASES[case]
    await fleet.sql.execute(table.format(type=type, counted=COUNTED))
    if index:
        await fleet.sql.execute(f"CREATE INDEX ON item {index}")
    await fleet.apply(expiry("item", **fields), create_indexes=not index)
    await fleet.sql.execute("CREATE INDEX ON item (shop) WHERE NOT done")  # a tempting wrong one
    await fleet.sql.execute("VACUUM ANALYZE item, lapse.mark")
    sql = (await statements(fleet))["item"]

    def keys(start):
        ids = range(start, start + WANTED)
        return list(ids) if sql.key_type == "bigint" else [f"[1, {id}]" for id in ids]

    start, end = NOON + timedelta(seconds=ROWS // 2), NOON + timedelta(days=1)
    cursor = await fleet.sql.fetchval(
        f"SELECT ({value})::{type}::text FROM (SELECT $1::timestamptz AS at) one", start
    )
    claim = CLAIM_SETTINGS + sql.planning
    hinted = "worker", NOON, end, WANTED
    heap = "item_0" if case == "partitioned" else "item"
    relation = await fleet.sql.fetchval("SELECT $1::text::regclass::oid", heap)
    addresses = [relation] * WANTED, [(10, item + 1) for item in range(WANTED)]
    hot = {
        "probe": (SCAN_SETTINGS, f"SELECT {sql.any_due}", start, end),
        "idle probe": (SCAN_SETTINGS, f"SELECT {sql.any_due}", end, end + timedelta(seconds=7)),
        "backlog probe": (SCAN_SETTINGS, f"SELECT {sql.any_backlog}", start),
        "oldest page": (SCAN_SETTINGS, sql.oldest_page, NOON, end, WANTED),
        "first page": (SCAN_SETTINGS, sql.first_page, start, end, WANTED),
        "next page": (SCAN_SETTINGS, sql.next_page, NOON, end, WANTED, cursor, keys(1)[0]),
        "lock": (claim, sql.lock, keys(15_000)),
        "read": (claim, sql.read, *addresses),
        "change": (claim, sql.change, *addresses, [NOON] * WANTED),
        "direct": (claim, sql.change_directly, keys(16_000), *hinted),
    }
    if sql.key_type == "bigint":
        hot["range"] = claim, sql.change_range_directly, [17_001, 17_000 + WANTED] * 2, *hinted
    async with fleet.db.transaction(timeout=60) as session:
        connection = session.connection

        async def cost(settings, *statement):
            await connection.execute(f"RESET ALL; {settings}")
            before = await connection.fetchrow(PAGES_AND_ROWS_READ)
            await connection.fetch(*statement)
            after = await connection.fetchrow(PAGES_AND_ROWS_READ)
            return int(after[0] - before[0]), int(after[1] - before[1])

        for statement in hot.values():
            await cost(*statement)
        await connection.execute(f"""
            INSERT INTO item (id, shop, at) SELECT id, 1, {value}
            FROM generate_series(1, {ROWS}) id,
                 LATERAL (SELECT timestamptz '{NOON}' + id * interval '1s' AS at) due;
            INSERT INTO lapse.mark
            SELECT 'item', now(), id, 'parked' FROM generate_series(1, {ROWS}) id""")
        costs = {name: await cost(*statement) for name, statement in hot.items()}

    dear = {
        name: cost for name, cost in costs.items() if cost[0] > MOST_PAGES or cost[1] > MOST_ROWS
    }
    assert dear == {}
    assert costs["lock"][1] >= WANTED and costs["read"][0] >= WANTED


@pytest.mark.parametrize("seed", range(5))
async def test_a_range_of_keys_changes_only_the_rows_of_its_page(fleet, seed):
    await fleet.sql.execute(PLAIN.format(type="timestamptz", counted=COUNTED))
    await fleet.apply(expiry("item"), create_indexes=True)
    chance, sql = random.Random(seed), (await statements(fleet))["item"]
    rows = sorted((NOON + timedelta(seconds=chance.randrange(5)), id) for id in range(1, 101))
    await fleet.sql.executemany("INSERT INTO item (at, id) VALUES ($1, $2)", rows)
    start = chance.randrange(60)
    dues, keys = zip(*rows[start : start + 30], strict=True)
    ends = [min(keys), max(keys), keys[0], keys[-1]]
    await fleet.sql.execute(sql.change_range_directly, ends, "worker", dues[0], dues[-1], 30)
    assert await counts(fleet, "item") == {id: int(id in keys) for _, id in rows}
