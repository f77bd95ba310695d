"""The main job: rows expire and cron fires through Kafka, once, with many processes."""

import json

DEFINITIONS = """
[expiry.coupons]
table    = "coupon"
deadline = "expires_at"
where    = "NOT is_used"
set      = "is_used = true, n = n + 1, done_at = clock_timestamp()"
backlog  = "run"

[schedule.tick]
cron    = "* * * * * *"
overlap = "allow"
action  = "count"

[action.count]
sql = "INSERT INTO tick (slot) VALUES (:due_at)"
"""


async def test_two_producers_and_three_workers_lose_double_and_hasten_nothing(kafka_fleet):
    fleet = kafka_fleet
    await fleet.sql.execute("""
        CREATE TABLE coupon (id bigint PRIMARY KEY, expires_at timestamptz, done_at timestamptz,
                             is_used boolean DEFAULT false, n integer DEFAULT 0);
        CREATE TABLE tick (slot timestamptz, at timestamptz DEFAULT clock_timestamp())""")
    (fleet.directory / "lapse.toml").write_text(DEFINITIONS)
    await fleet.cli("migrate")
    await fleet.cli("apply", "lapse.toml", "--create-indexes")
    processes = await fleet.start("producer", "producer", "worker", "worker", "worker")
    await fleet.sql.execute("""
        INSERT INTO coupon (id, expires_at)
        SELECT id, now() + CASE id % 5 WHEN 0 THEN interval '-1 day' WHEN 1 THEN interval '2s'
                                       ELSE random() * interval '4s' END
        FROM generate_series(1, 50000) id""")

    # Both producers are replaced on the way.
    for producer in processes[:2]:
        assert await producer.stop() == 0
    ticks = await fleet.sql.fetchval("SELECT count(*) FROM tick")
    processes += await fleet.start("producer", "producer")
    await fleet.until("SELECT count(*) FROM coupon WHERE NOT is_used", 0)
    await fleet.until("SELECT count(*) > $1 + 3 FROM tick", True, ticks)
    status = json.loads((await fleet.cli("status", "--json")).stdout)
    end = await fleet.sql.fetchval("SELECT max(slot) FROM tick")
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.timer WHERE due_at <= $1", 0, end)
    assert [await process.stop() for process in processes[2:]] == [0] * 5

    rows = await fleet.sql.fetchrow("""
        SELECT count(*) FILTER (WHERE n = 1), count(*) FILTER (WHERE done_at < expires_at)
        FROM coupon""")
    assert tuple(rows) == (50_000, 0)
    fired, distinct, expected, early = await fleet.sql.fetchrow(
        """
        SELECT count(*), count(DISTINCT slot), extract(epoch FROM max(slot) - min(slot)) + 1,
               count(*) FILTER (WHERE at < slot)
        FROM tick WHERE slot <= $1""",
        end,
    )
    assert (fired, distinct, early) == (expected, expected, 0)
    history = await fleet.sql.fetchrow(f"""
        SELECT count(*), count(DISTINCT key), count(DISTINCT worker) > 1
        FROM {fleet.namespace}.history WHERE source = 'coupons' AND outcome = 'done'""")
    assert tuple(history) == (50_000, 50_000, True)
    assert len(status["instances"]) == 5
    assert status["problems"] == []
