"""What `where`, `set`, `delete`, `backlog`, `rate`, `too_late` and pausing mean."""

import json

from tests.expiries.helpers import (
    FINISH,
    column,
    counts,
    create_tables,
    expiry,
    insert,
    until_done,
    until_swept,
)

WHERES = {  # each matches row 1, and not row 2
    "either": "NOT done AND id = 1 OR NOT done AND id > 2",
    "subquery": "NOT done AND id NOT IN (SELECT id FROM spared)",
    "commented": "/* a /* nested ; */ one */ NOT done -- it's (not) over\n AND id <> 2 -- the end",
    "percent": "NOT done AND id % 2 = 1 AND tags::text LIKE '%s%'",
    "question": "NOT done AND tags ? 'sale' AND tags ?| ARRAY['sale'] AND id <> 2;",
    "colon": "NOT done AND (ARRAY[1, 3, 2])[1:2] @> ARRAY[id] AND ':key' <> id::text",
    "hash": "NOT done AND (id # 2 <> 0) AND tags #>> '{sale}' = '1'",
    "backslash": r"NOT done AND id <> 2 AND 'a_' LIKE 'a\_' ESCAPE '\' AND $$;)$$ <> E'\''",
    "distinct_from": "done IS DISTINCT FROM true AND id <> 2",
}


async def test_where_is_any_sql_and_never_escapes_the_deadline(fleet):
    await create_tables(fleet, *WHERES, more=""", tags jsonb DEFAULT '{"sale": 1}'""")
    await fleet.sql.execute("CREATE TABLE spared AS SELECT 2 AS id")
    file = "".join(expiry(name, where=w, set=f"{FINISH} -- done") for name, w in WHERES.items())
    await fleet.apply(file, create_indexes=True)
    for name in WHERES:
        await insert(fleet, name, [1, 2])
        await insert(fleet, name, [3], "1h")
    await fleet.start("standalone")

    for name in WHERES:
        await until_done(fleet, name, "id = 1")
        assert await counts(fleet, name) == {1: 1, 2: 0, 3: 0}, name


async def test_a_row_is_deleted_or_renewed_but_never_fires_for_ever(fleet):
    endless = {
        "unmoved": "n = n + 1",
        "earlier": "n = n + 1, at = at - interval '1s'",
        "to_now": "n = n + 1, at = now()",
        "triggered": FINISH,
    }
    await create_tables(fleet, "deleted", "renewed", "cleared", *endless)
    await fleet.sql.execute("""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER refuse BEFORE UPDATE ON triggered FOR EACH ROW EXECUTE FUNCTION refuse()""")
    report = await fleet.apply(
        expiry("deleted", where=None, set=None, delete=True)
        + expiry("renewed", where=None, set="n = n + 1, at = at + interval '1h'")
        + expiry("cleared", set="n = n + 1, at = NULL")
        + "".join(expiry(name, set=clause) for name, clause in endless.items())
    )
    warned = [each.definition for each in report if "for ever" in " ".join(each.notes)]
    assert warned == ["expiry.unmoved"]
    for name in ("deleted", "renewed", "cleared", *endless):
        await insert(fleet, name, [1], "-150 min")
        await insert(fleet, name, [2], "1h")
    await fleet.start("standalone")

    await fleet.until("SELECT array_agg(id) FROM deleted", [2])
    await fleet.until("SELECT at > now() FROM renewed WHERE id = 1")
    await fleet.until("SELECT at IS NULL FROM cleared WHERE id = 1")
    await fleet.until("SELECT count(*) FROM lapse.failure", len(endless))
    assert await counts(fleet, "renewed") == {1: 3, 2: 0}
    assert await counts(fleet, "cleared") == {1: 1, 2: 0}
    for name in endless:
        assert await counts(fleet, name) == {1: 0, 2: 0}, name
    assert all("for ever" in e for e in await column(fleet, "SELECT error FROM lapse.failure"))


async def test_skipped_late_and_paused_rows_are_left_alone_until_that_is_undone(fleet):
    names = "skipping", "punctual", "paused"
    await create_tables(fleet, *names)
    for name in names:
        await insert(fleet, name, [1], "-2h")
    others = expiry("punctual", too_late="1h") + expiry("paused")
    await fleet.apply(expiry("skipping", backlog="skip", offset="1h") + others)
    await fleet.cli("pause", "paused")
    await fleet.start("standalone")
    await insert(fleet, "skipping", [2], "-1h")
    await insert(fleet, "punctual", [2], "-50 min")
    await fleet.apply(expiry("skipping", backlog="skip", offset="1h", retries=1) + others)

    await until_swept(fleet, "punctual")
    await until_done(fleet, "skipping", "id = 2")
    for name in names:
        assert await column(fleet, f"SELECT id FROM {name} WHERE NOT done") == [1], name

    await fleet.cli("resume", "paused")
    await fleet.apply(expiry("skipping", backlog="run") + expiry("punctual") + expiry("paused"))
    for name in names:
        await until_done(fleet, name)
        assert set((await counts(fleet, name)).values()) == {1}


async def test_rate_holds_for_the_whole_fleet(kafka_fleet):
    fleet, rate = kafka_fleet, 400
    await create_tables(fleet, "coupon")
    await fleet.apply(expiry("coupon", rate=f"{rate}/s"), create_indexes=True)
    await fleet.start("producer", "producer", "worker", "worker")
    started = await fleet.sql.fetchval("SELECT now()")
    await insert(fleet, "coupon", range(600))
    await insert(fleet, "coupon", range(600, 1200), "0s")

    await until_done(fleet, "coupon")
    elapsed = await column(fleet, "SELECT done_at - $1 FROM coupon ORDER BY 1", started)
    for done, time in enumerate(elapsed, 1):
        assert done <= rate * (time.total_seconds() + 0.1) + 2
    assert set((await counts(fleet, "coupon")).values()) == {1}


async def test_history_tells_who_expired_what_and_when_until_it_is_pruned(fleet):
    await create_tables(fleet, "coupon")
    await fleet.apply(expiry("coupon"))
    await fleet.sql.execute("""
        INSERT INTO coupon SELECT i, now() - i * interval '1 min'
        FROM generate_series(1, 2000) i""")
    [process] = await fleet.start("standalone")
    await until_done(fleet, "coupon")

    [instance] = json.loads((await fleet.cli("status", "--json")).stdout)["instances"]
    agreeing = """
        SELECT count(*) FROM lapse.history JOIN coupon ON id::text = key
        WHERE (source, outcome, worker, due_at) = ('coupon', 'done', $1, at)
          AND lateness BETWEEN id * interval '1 min' AND done_at - at"""
    assert await fleet.sql.fetchval(agreeing, instance["name"]) == 2000
    assert await fleet.sql.fetchval("SELECT count(*) FROM lapse.run") < 200

    await process.stop()
    await fleet.sql.execute("UPDATE lapse.run SET ended_at = ended_at - interval '8 days'")
    await insert(fleet, "coupon", [0])
    await fleet.start("standalone")
    await fleet.until("SELECT array_agg(key) FROM lapse.history", ["0"])
