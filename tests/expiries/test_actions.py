"""Expiries with an action, reminders, and vetoes."""

import json
import signal

from tests.expiries.helpers import (
    column,
    counts,
    create_tables,
    expiry,
    insert,
    section,
    until_done,
)
from tests.support.waiting import until

APP = """
    import os

    import asyncpg
    import lapse

    app = lapse.App()

    @app.action("review", transactional=True)
    async def review(firing, db):
        await db.execute("INSERT INTO seen VALUES ('review', $1)", firing.key)
        if firing.payload["note"] == "keep":
            raise lapse.Veto("it is on hold")

    @app.action("mail", backoff="10ms")
    async def mail(firing):
        db = await asyncpg.connect(os.environ["LAPSE_DATABASE_URL"])
        await db.execute("INSERT INTO seen VALUES ('mail', $1, $2)", firing.key, firing.id)
        await db.close()
        if firing.attempt == 1:
            raise ConnectionError("the mail server is down")
"""


async def test_an_action_gets_the_row_as_it_was_and_sees_it_as_it_is(fleet):
    await create_tables(fleet, "points", "draft", more=', "Balance" integer DEFAULT 70')
    await fleet.sql.execute("CREATE TABLE ledger (key text, payload jsonb, balance_now integer)")
    shared = {"action": "book", "columns": ["balance", "done"], "retries": 0}
    await fleet.apply(
        expiry("points", set='done = true, n = n + 1, "Balance" = 0', **shared)
        + expiry("draft", set=None, delete=True, **shared)
        + section(
            "action.book",
            sql="""INSERT INTO ledger SELECT :key, :payload,
                       (SELECT "Balance" / (id - 13) FROM points WHERE id = :key::int)""",
        )
    )
    await insert(fleet, "points", range(1, 301))
    await insert(fleet, "draft", [1000])
    await fleet.start("standalone")

    await fleet.until("SELECT count(*) FROM ledger", 300)
    await fleet.until("SELECT array_agg(key) FROM lapse.failure", ["13"])
    assert await column(fleet, "SELECT id FROM points WHERE n <> 1") == [13]  # undone with it
    [payload] = await column(fleet, "SELECT DISTINCT payload FROM ledger")
    assert json.loads(payload) == {"Balance": 70, "done": False}
    assert await column(fleet, "SELECT DISTINCT balance_now FROM ledger ORDER BY 1") == [0, None]
    assert await counts(fleet, "draft") == {}


async def test_a_handler_vetoes_one_row_and_an_outside_effect_follows_the_change(fleet):
    await create_tables(fleet, "coupon", "trial", more=", note text")
    await fleet.sql.execute("CREATE TABLE seen (action text, key text, firing text)")
    await insert(fleet, "coupon", range(1, 21))
    await insert(fleet, "trial", [1])
    await fleet.sql.execute("UPDATE coupon SET note = 'keep' WHERE id = 7")
    fleet.use_app(APP)
    (fleet.directory / "lapse.toml").write_text(
        expiry("coupon", action="review", columns=["note"]) + expiry("trial", action="mail")
    )
    await fleet.cli("apply", "lapse.toml")
    await fleet.start("standalone")

    await until_done(fleet, "coupon", "id <> 7")
    vetoes = "SELECT array_agg(key) FROM lapse.history WHERE outcome = 'vetoed'"
    await fleet.until(vetoes, ["7"])
    await fleet.until("SELECT count(*) FROM seen WHERE action = 'mail'", 2)
    assert len(await column(fleet, "SELECT DISTINCT firing FROM seen WHERE action = 'mail'")) == 1
    assert await counts(fleet, "trial") == {1: 1}

    await fleet.sql.execute("UPDATE coupon SET note = NULL")
    await insert(fleet, "coupon", [21], "-30 min")
    await until_done(fleet, "coupon", "id = 21")
    assert await column(fleet, "SELECT id FROM coupon WHERE n <> 1") == [7]
    assert await fleet.sql.fetchval("SELECT count(*) FROM seen WHERE action = 'review'") == 20
    await fleet.sql.execute("UPDATE coupon SET at = now() WHERE id = 7")
    await until_done(fleet, "coupon")
    assert await fleet.sql.fetchval(vetoes) == ["7"]


async def test_an_outside_effect_needs_no_second_scan_unless_its_action_has_a_rate(kafka_fleet):
    fleet = kafka_fleet
    await create_tables(fleet, "trial", "story")
    await fleet.sql.execute("CREATE TABLE seen (action text, key text, firing text)")
    fleet.use_app(APP + '\n    app.action("post")(mail)')
    [worker] = await fleet.start("worker")
    await fleet.apply(
        expiry("trial", action="mail")
        + expiry("story", action="post")
        + section("action.post", rate="1000/s")
    )
    await fleet.until(
        f"SELECT 0 <= ALL (partitions) AND partitions > '{{}}' FROM {fleet.namespace}.instance"
    )
    [producer] = await fleet.start("producer")
    await insert(fleet, "story", [1], "7s")
    await insert(fleet, "trial", [2], "7.5s")
    await until(lambda: worker.metric("lapse_held_keys"), 2)
    await producer.stop(signal.SIGKILL)

    await fleet.until("SELECT array_agg(key) FROM seen", ["2"])
    assert await counts(fleet, "story") == {1: 1}
    waiting = f"SELECT key FROM {fleet.namespace}.timer WHERE attempt = 1"
    assert await column(fleet, waiting) == ["1"]


async def test_a_reminder_is_sent_once_for_each_key_and_deadline(fleet):
    await create_tables(fleet, "coupon")
    await fleet.sql.execute("CREATE TABLE sent (id integer, firing text)")

    async def remind(offset, too_late):
        await fleet.apply(
            expiry("coupon", set=None, action="send", offset=offset, too_late=too_late)
            + section("action.send", sql="INSERT INTO sent VALUES (:key::int, :firing_id)")
        )

    async def until_sent(*ids):
        await fleet.until("SELECT array_agg(id ORDER BY id) FROM sent", list(ids))

    await remind("-24h", "6h")
    for id, expires_in in {1: "23h", 2: "19h", 3: "17h", 4: "30h", 5: "23h"}.items():
        await insert(fleet, "coupon", [id], expires_in)
    await fleet.sql.execute("UPDATE coupon SET done = true WHERE id = 5")
    [process] = await fleet.start("standalone")
    await until_sent(1, 2)

    await fleet.sql.execute("UPDATE coupon SET at = at + interval '1 min' WHERE id = 1")
    await until_sent(1, 1, 2)
    await remind("-36h", "24h")
    await until_sent(1, 1, 2, 4)

    # A narrow window lets Lapse forget, and a wide one afterwards must not make it repeat.
    await remind("-24h", "2h")
    await process.stop()
    await fleet.start("standalone")
    await fleet.until("SELECT count(*) FROM lapse.mark WHERE key = '2'", 0)
    await remind("-24h", "24h")
    await insert(fleet, "coupon", [6], "23.5h")
    await until_sent(1, 1, 2, 4, 6)
    assert await fleet.sql.fetchval("SELECT count(DISTINCT firing) FROM sent") == 5
    assert set((await counts(fleet, "coupon")).values()) == {0}
