"""`lapse doctor` finds each fault, and its cures work."""

import re
import time
from types import SimpleNamespace

from lapse.dev import PostgresServer, free_port
from lapse.operations.reports.doctor import database, examine
from lapse_runtime import kafka
from lapse_runtime.store.catalog import register_handlers
from tests.ops.kit import DEFINITIONS, TABLES, changed_url, doctor
from tests.support.fleet import Fleet
from tests.support.waiting import until


async def found(fleet, check):
    results = await examine(fleet.db)
    return [each for each in results if each.check == check and each.level != "ok"]


async def test_both_servers_are_reported_when_both_are_away(fleet):
    url = changed_url(fleet.environment["LAPSE_DATABASE_URL"], port=free_port())
    brokers = f"127.0.0.1:{free_port()}"
    result = await fleet.cli(
        "doctor", expect=1, LAPSE_DATABASE_URL=url, LAPSE_KAFKA_BROKERS=brokers
    )
    assert re.findall(r"^(\w+) +(\w+)", result.stdout, re.M) == [
        ("problem", "postgresql"),
        ("problem", "kafka"),
    ]
    assert "Check LAPSE_DATABASE_URL" in result.stdout
    assert "Check LAPSE_KAFKA_BROKERS" in result.stdout
    assert result.stderr == ""


async def test_a_missing_schema_and_topics_are_reported_and_not_created(
    tmp_path, database_url, kafka_brokers
):
    async with Fleet(tmp_path, database_url, "never_migrated", kafka_brokers) as fleet:
        [schema] = await found(fleet, "schema")
        assert "Run `lapse migrate`" in schema.text
        topics = await found(fleet, "kafka")
        assert [each.level for each in topics] == ["problem"] * 3
        async with kafka.admin(fleet.settings) as admin:
            assert not [name for name in await admin.list_topics() if "never_migrated" in name]


async def test_it_goes_from_every_fault_to_none_as_the_cures_are_followed(kafka_fleet):
    fleet = kafka_fleet
    await fleet.sql.execute(TABLES)
    await fleet.apply(DEFINITIONS)
    producer, worker = await found(fleet, "fleet")
    assert "Start `lapse producer`" in producer.text
    assert "Start `lapse worker`" in worker.text

    await fleet.sql.execute("DROP INDEX user_coupon_expires_at_id_idx")
    [small] = await found(fleet, "definitions")
    await fleet.sql.execute("INSERT INTO user_coupon (id) SELECT generate_series(1, 100000)")
    [large] = await found(fleet, "definitions")
    assert (small.level, large.level) == ("warning", "problem")
    await fleet.sql.execute(large.cure)

    await fleet.sql.execute("ALTER TABLE user_coupon RENAME n TO m; ALTER TABLE report RENAME TO r")
    expiry, action = await found(fleet, "definitions")
    assert expiry.text.startswith("[expiry.coupons] set:")
    assert action.text.startswith("[action.report] sql:")
    await fleet.sql.execute("ALTER TABLE user_coupon RENAME m TO n; ALTER TABLE r RENAME TO report")

    await fleet.start("producer", "worker")
    await until(lambda: found(fleet, "fleet"), [])
    assert await doctor(fleet, expect=0) == {}

    async with fleet.db.session() as session:
        await register_handlers(session, {"send_mail": False})
    more = await doctor(fleet, expect=1, LAPSE_KAFKA_PARTITIONS="9", LAPSE_KAFKA_REPLICATION="2")
    assert "No running worker can run the action 'send_mail'" in more["fleet"]
    assert "deadlines has 6 partitions" in more["kafka"]
    assert "only 1 of 2 replicas" in more["kafka"]


async def test_a_topic_that_a_definition_names_is_looked_for(kafka_fleet):
    topic = kafka_fleet.settings.topic("dead-letters")
    await kafka_fleet.apply(f'[action.announce]\npublish = "{topic}s"')
    [missing] = await found(kafka_fleet, "events")
    assert f"Did you mean '{topic}'?" in missing.text


async def test_a_clock_that_is_off_is_reported(fleet, monkeypatch):
    assert await found(fleet, "clock") == []
    monkeypatch.setattr(database, "time", SimpleNamespace(time=lambda: time.time() + 600))
    [skew] = await found(fleet, "clock")
    assert re.search(r"\d{3} s ahead of", skew.text)


async def test_an_old_snapshot_is_traced_to_the_reader_or_writer_that_holds_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(database, "OLDEST_SNAPSHOT", 100)
    with PostgresServer(tmp_path, {"shared_buffers": "32MB"}) as server:
        async with Fleet(tmp_path, server.url) as fleet, fleet.sql.acquire() as holder:
            for hold in (
                "ISOLATION LEVEL REPEATABLE READ; SELECT",
                "; SELECT pg_current_xact_id()",
            ):
                await holder.execute(f"BEGIN {hold}")
                for _ in range(100):
                    await fleet.sql.execute("SELECT pg_current_xact_id()")
                [old] = await found(fleet, "snapshots")
                assert f"pg_terminate_backend({holder.get_server_pid()})" in old.cure
                await holder.execute("ROLLBACK")
                assert await found(fleet, "snapshots") == []
