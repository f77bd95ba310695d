"""A database that the first release filled is upgraded by the steps in docs/operating.md."""

import json
import secrets
from datetime import UTC, datetime, timedelta

import httpx
from aiokafka.admin import NewTopic

from lapse_runtime import kafka
from lapse_schemas.namespace import in_namespace
from tests.expiries.helpers import (
    column,
    counts,
    create_tables,
    expiry,
    insert,
    section,
    until_done,
    until_swept,
)
from tests.support.fleet import Fleet
from tests.support.released import unpack_first_release
from tests.support.waiting import until

APP = """
    import asyncio
    import os

    import asyncpg
    import lapse

    app = lapse.App()

    @app.action("export")
    async def export(firing):
        while not os.path.exists("upgraded"):
            await asyncio.sleep(0.05)
        db = await asyncpg.connect(os.environ["LAPSE_DATABASE_URL"])
        await db.execute("INSERT INTO effect VALUES ($1, $2)", firing.key, firing.id)
        await db.close()
"""
NOTE = "INSERT INTO effect VALUES (:key, :firing_id, :due_at)"
TABLES = """
CREATE TABLE effect (key text COLLATE "C", firing text, due_at timestamptz);
CREATE TABLE switch AS SELECT 0 AS is_on;
"""
HISTORY = "SELECT * FROM lapse.history WHERE source IN ('coupon', 'trial') ORDER BY run_id, key"
NOON = "SELECT next_at FROM lapse.schedule WHERE name = 'noon'"
STEPS = """
SELECT array_agg(DISTINCT step) FILTER (WHERE step IS NOT NULL) FROM (
    SELECT due_at - lag(due_at) OVER (ORDER BY due_at) FROM effect WHERE key = 'tick'
) ticks (step)
"""


def definitions(topic):
    flaky = f"SELECT 1 / is_on FROM switch; {NOTE}"
    return (
        expiry("coupon", retries=0)
        + expiry("trial", set=None, too_late="1d", action="note")
        + section("action.note", sql=NOTE)
        + section("action.flaky", sql=flaky, backoff="200ms", retries=9_999)
        + section("schedule.tick", every="500ms", action="note", missed="all", overlap="allow")
        + section("schedule.noon", cron="0 0 12 1 1 ?", zone="Asia/Seoul", action="note")
        + section(
            "subscription.orders",
            topics=[topic],
            key="id",
            after="0s",
            action="note",
            allow_repeats=True,
        )
    )


async def test_nothing_is_lost_or_repeated(tmp_path, database_url, kafka_brokers):
    namespace = f"t{secrets.token_hex(5)}"
    topic, old = f"{namespace}.orders", unpack_first_release(tmp_path)
    async with Fleet(tmp_path, database_url, namespace, kafka_brokers) as fleet:

        async def until_value(query, expected=...):
            return await fleet.until(in_namespace(query, namespace), expected)

        async def publish(key):
            async with kafka.producer(fleet.settings) as producer:
                await producer.send_and_wait(topic, json.dumps({"id": key}).encode())

        # The first release fills the database.
        async with kafka.admin(fleet.settings) as admin:
            await admin.create_topics([NewTopic(topic, 1, 1)])
        await create_tables(fleet, "coupon", more=", CONSTRAINT fragile CHECK (id <> 13 OR n = 0)")
        await create_tables(fleet, "trial")
        await fleet.sql.execute(TABLES)
        fleet.use_app(APP)
        (tmp_path / "lapse.toml").write_text(definitions(topic))
        await fleet.cli("migrate", **old)
        await fleet.cli("apply", "lapse.toml", **old)
        created = await fleet.cli("token", "create", "ops", "--role", "viewer", "--json", **old)
        [first] = await fleet.start("standalone", **old)
        await insert(fleet, "coupon", range(1, 21))
        await insert(fleet, "trial", [7])
        await publish("order-1")
        for key, action in [("leased", "export"), ("retried", "flaky"), ("later", "note")]:
            at = datetime.now(UTC) + timedelta(days=key == "later")
            set_timer = "SELECT lapse.set_timer($1, $2, $3::timestamptz, '[0.10]')"
            await fleet.db.execute(set_timer, key, action, at)
        await until_value("SELECT count(*) FROM lapse.failure", 1)
        await until_value("SELECT count(*) > 0 FROM lapse.timer WHERE attempt > 1", True)
        await until_value("SELECT count(DISTINCT key) FROM effect", 3)
        await until_done(fleet, "coupon", "id <> 13")
        [[_, leased_id, *_]] = json.loads(await until_value("SELECT claims FROM lapse.lease"))
        assert await fleet.db.fetchval("SELECT schema_version FROM lapse.installation") == 1
        history, next_noon = await fleet.db.fetch(HISTORY), await fleet.db.fetchval(NOON)

        # The new release's processes start first and wait, and the old one ends by itself.
        second = fleet.spawn("standalone")
        await until(lambda: second.events("waiting for PostgreSQL"))
        await fleet.cli("migrate")
        await until(lambda: first.popen.poll() is not None)
        await publish("order-2")
        await until(second.is_ready)
        (tmp_path / "upgraded").touch()
        await fleet.sql.execute("UPDATE switch SET is_on = 1")

        assert "0 of 7 definitions changed" in (await fleet.cli("apply", "lapse.toml")).stdout
        assert await fleet.db.fetch(HISTORY) == history
        assert await fleet.db.fetchval(NOON) == next_noon
        later = await fleet.db.fetchval("SELECT payload::text FROM lapse.timer WHERE key = 'later'")
        assert later == "[0.10]"
        async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
            bearer = {"authorization": f"Bearer {json.loads(created.stdout)['token']}"}
            listed = await client.get(f"{await second.url()}/api/failures", headers=bearer)
        assert [each["key"] for each in listed.json()["items"]] == ["13"]

        await fleet.sql.execute("ALTER TABLE coupon DROP CONSTRAINT fragile")
        await until_swept(fleet, "coupon")
        assert (await counts(fleet, "coupon"))[13] == 0
        await fleet.cli("retry", "--all")
        await until_done(fleet, "coupon")
        assert set((await counts(fleet, "coupon")).values()) == {1}
        once = "SELECT array_agg(key ORDER BY key) FROM effect WHERE key <> 'tick'"
        await until_value(once, ["7", "leased", "order-1", "order-2", "retried"])
        assert await column(fleet, "SELECT firing FROM effect WHERE key = 'leased'") == [leased_id]
        await until_value("SELECT max(due_at) > now() - interval '1s' FROM effect", True)
        await until_value(STEPS, [timedelta(milliseconds=500)])
