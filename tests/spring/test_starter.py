"""The starter in a real Spring Boot application, which also holds the examples in the docs."""

import asyncio
import json
import secrets
import signal
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
from standardwebhooks import Webhook

from tests.spring.jvm import Application, blocks
from tests.support.fleet import Fleet
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SECRET = "whsec_" + "c2VjcmV0" * 4
TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"
TABLES = """
CREATE TABLE effect (key text, note text);
CREATE TABLE orders (id bigint PRIMARY KEY, state text DEFAULT 'unpaid');
CREATE TABLE seller (id bigint PRIMARY KEY, balance numeric DEFAULT 0);
CREATE TABLE coupon (id bigint PRIMARY KEY, expires_at timestamptz, state text, version integer);
INSERT INTO orders VALUES (1);
INSERT INTO seller VALUES (1), (2), (3);
INSERT INTO coupon VALUES (1, now(), 'unused', 0);
"""
ACTIONS = """
action.outcome = { remote = true, retries = 1, backoff = "10ms" }
action.parcel = { remote = true, retries = 0 }
action.crowd = { remote = true, retries = 0 }
action.gated = { remote = true, lease = "5s" }
action.long = { remote = true, lease = "5s" }
"""


async def prepare(fleet):
    await fleet.sql.execute(TABLES + "".join(blocks("spring.md", "sql")))
    await fleet.apply(ACTIONS + "".join(blocks("spring.md", "toml")))
    [lapse] = await fleet.start("standalone")
    return lapse


def spawn(fleet, trial, **options):
    return Application.spawn(fleet, "-cp", trial, "trial.Trial", WEBHOOK_SECRET=SECRET, **options)


async def fire(fleet, action, *keys, payload="{}"):
    await fleet.sql.execute(
        f"SELECT {fleet.namespace}.set_timer(key, $2, now(), $3) FROM unnest($1::text[]) key",
        *(keys, action, payload),
    )


async def outcomes(fleet, key, *expected):
    history = f"SELECT array_agg(outcome ORDER BY attempt) FROM {fleet.namespace}.history"
    await fleet.until(f"{history} WHERE key = $1", list(expected), key)


async def error_of(fleet, key):
    return await fleet.sql.fetchval("SELECT max(error) FROM lapse.history WHERE key = $1", key)


async def effects(fleet, key):
    return [note for [note] in await fleet.sql.fetch("SELECT note FROM effect WHERE key = $1", key)]


def open_gate(fleet, key):
    (fleet.directory / f"{key}.open").touch()


@pytest.fixture
async def least_privileged(fleet):
    """The URL of a role with the two documented grants, and rights to the application's tables."""
    role = f"shop_{secrets.token_hex(4)}"
    await fleet.sql.execute(f"""
        CREATE ROLE {role} LOGIN PASSWORD '{role}';
        GRANT USAGE ON SCHEMA lapse TO {role};
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA lapse TO {role};
        ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO {role}""")
    url = urlsplit(fleet.environment["LAPSE_DATABASE_URL"])
    yield url._replace(netloc=f"{role}:{role}@{url.hostname}:{url.port}").geturl()
    for process in fleet.processes:
        process.popen.kill()
    await fleet.sql.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


async def test_what_the_page_promises(fleet, trial, least_privileged):
    """The parts share one application, since it takes longer to start than they do to run."""
    app = spawn(fleet, trial, database_url=least_privileged)
    await prepare(fleet)
    await app.url()
    await the_examples_work(fleet, app)
    await timers_join_the_transaction(fleet, app)
    await exceptions_roll_back_and_reach_history(fleet)
    await a_bad_firing_in_a_shared_transaction_fails_alone(fleet)
    await a_slow_action_leaves_threads_to_the_others(fleet, app)
    await the_webhook_receiver_answers_only_for_what_has_committed(fleet, app)


async def the_examples_work(fleet, app):
    assert (await app.post("/pay")).status_code == 200
    await fleet.sql.execute("""
        SELECT lapse.set_timer(key, action, now(), payload) FROM lapse.timer
        WHERE action = 'settle' AND due_at > now() + interval '167 hours'""")
    await fleet.until("SELECT balance::text FROM seller WHERE id = 1", "0.5")
    await fleet.cli("run", "weekly-export")
    await outcomes(fleet, "weekly-export", "done")
    assert {file.read_text() for file in fleet.directory.glob("orders-*.csv")} == {"1,paid\n"}
    await fleet.until("SELECT state || version FROM coupon", "expired1")


async def timers_join_the_transaction(fleet, app):
    assert (await app.post("/timers?name=undone&fails=true")).status_code == 500
    assert (await app.post("/timers?name=kept&fails=false")).status_code == 200
    await outcomes(fleet, "kept", "done", "done")
    assert await effects(fleet, "kept") == [
        "Parcel[price=12345678901234567890.10, at=1970-01-01T00:00:01Z, text=서울 '😀']"
    ]
    assert not await fleet.sql.fetch("SELECT FROM lapse.history WHERE key = 'undone'")


async def exceptions_roll_back_and_reach_history(fleet):
    expected = {
        "fine": ["done"],
        "callback": ["done"],
        "checked": ["failed", "parked"],
        "error": ["failed", "parked"],
        "constraint": ["failed", "parked"],
        "rollback": ["failed", "parked"],
        "veto": ["vetoed"],
        "give-up": ["parked"],
        "later": ["failed"],
    }
    for key, history in expected.items():  # one at a time, since they are serializable
        await fire(fleet, "outcome", key)
        await outcomes(fleet, key, *history)
        assert await effects(fleet, key) == ["serializable"] * history.count("done")
    assert await error_of(fleet, "checked") == (
        "java.io.IOException: no\\0disk\nCaused by: java.lang.ArithmeticException: root"
    )
    assert "not-null constraint" in await error_of(fleet, "constraint")
    assert "private" not in await error_of(fleet, "constraint")
    assert await error_of(fleet, "veto") == "not wanted"
    assert await fleet.sql.fetchval(
        "SELECT run_at > now() + interval '1 hour' FROM lapse.timer WHERE key = 'later'"
    )
    await fire(fleet, "parcel", "misfit", payload='{"price": "a lot"}')
    await outcomes(fleet, "misfit", "parked")
    assert "BigDecimal" in await error_of(fleet, "misfit")


async def a_bad_firing_in_a_shared_transaction_fails_alone(fleet):
    keys = [f"crowd-{n}" for n in range(1000)]
    good = sorted(key for key in keys if not key.endswith("77"))
    await fire(fleet, "crowd", *keys)
    history = "FROM lapse.history WHERE action = 'crowd'"
    await fleet.until(f"SELECT count(*) {history} AND outcome IN ('done', 'parked')", len(keys))
    parked = await fleet.sql.fetch(f"SELECT key, error {history} AND outcome = 'parked'")
    assert dict(parked) == {
        key: f"java.lang.IllegalArgumentException: bad {key}" for key in {*keys} - {*good}
    }
    rows = await fleet.sql.fetch("SELECT key FROM effect WHERE key LIKE 'crowd-%'")
    assert sorted(row["key"] for row in rows) == good


async def a_slow_action_leaves_threads_to_the_others(fleet, app):
    slow = [f"slow-{n}" for n in range(8)]
    await fire(fleet, "long", *slow)
    await until(lambda: app.log().count("waiting slow-"), 3)
    await fleet.sql.execute(f"""
        SELECT lapse.set_timer('quick', 'gated', now());
        SELECT lapse.trace_timers(ARRAY['quick'], 'gated', '{TRACEPARENT}')""")
    await outcomes(fleet, "quick", "done")
    assert await effects(fleet, "quick") == [TRACEPARENT]
    assert app.log().count("waiting slow-") == 3
    for key in slow:
        open_gate(fleet, key)
    for key in slow:
        await outcomes(fleet, key, "done")


async def the_webhook_receiver_answers_only_for_what_has_committed(fleet, app):
    await fleet.apply(
        f'[action.bonus]\nwebhook = "{await app.url()}/hooks/bonus"\nsecret = "{SECRET}"'
    )
    await fire(fleet, "bonus", "2", payload='{"to": "서울"}')
    await fleet.until("SELECT balance FROM seller WHERE id = 2", 10)

    def send(secret):
        body, now = json.dumps({"id": "again", "key": "3"}), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": "again",
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret).sign("again", now, body),
        }
        return asyncio.create_task(app.post("/hooks/bonus", content=body, headers=headers))

    assert (await send("whsec_" + "b3RoZXJz" * 4)).status_code == 401
    waiting = """FROM pg_stat_activity WHERE datname = current_database()
                 AND wait_event_type = 'Lock' AND query LIKE $1"""
    async with fleet.sql.acquire() as blocker, blocker.transaction():
        await blocker.execute("SELECT FROM seller WHERE id = 3 FOR UPDATE")
        first = send(SECRET)
        stuck = await fleet.until(f"SELECT pid {waiting}", ..., "UPDATE seller%")
        second = send(SECRET)
        await fleet.until(f"SELECT pid {waiting}", ..., "INSERT INTO webhook_done%")
        await fleet.sql.execute("SELECT pg_cancel_backend($1)", stuck)
        assert (await first).status_code == 500
    assert [(await second).status_code, (await send(SECRET)).status_code] == [200, 200]
    assert await fleet.sql.fetchval("SELECT balance FROM seller WHERE id = 3") == 10


async def test_attempts_through_outages_timeouts_and_shutdown(tmp_path, database_url, trial):
    """On a pool whose defaults suit neither claims nor heartbeats, and in another namespace."""
    async with Fleet(tmp_path, database_url, "jobs") as fleet:
        await fleet.migrate()
        app = spawn(
            fleet,
            trial,
            SPRING_DATASOURCE_HIKARI_AUTOCOMMIT="false",
            SPRING_DATASOURCE_HIKARI_TRANSACTIONISOLATION="TRANSACTION_REPEATABLE_READ",
            LAPSE_DRAIN="4s",
        )
        lapse = await prepare(fleet)
        assert (await app.post("/timers-without-transaction")).text == "true false"
        [(key, at)] = await fleet.sql.fetch("SELECT key, due_at FROM jobs.timer WHERE keyed")
        assert key == "00000000-0000-0000-0000-000000000001"
        assert at == datetime(2090, 1, 1, microsecond=1, tzinfo=UTC)

        await long_work_outlasts_its_lease_its_connections_and_lapse(fleet, app, lapse)
        await firings_that_were_claimed_ahead_are_given_back(fleet, app)
        await a_timeout_interrupts_and_rolls_back(fleet, app)
        await shutdown_drains_and_then_gives_back(fleet, app)


async def long_work_outlasts_its_lease_its_connections_and_lapse(fleet, app, lapse):
    await fire(fleet, "long", "hours")
    await app.says("waiting hours#1")
    await fleet.sql.execute("""
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name LIKE '%JDBC%'""")
    await fleet.until("""
        SELECT at > started_at + interval '6s'
        FROM jobs.remote_heartbeat JOIN jobs.remote_attempt USING (token)""")
    await lapse.stop(signal.SIGKILL)
    open_gate(fleet, "hours")
    await fleet.until("SELECT count(*) FROM jobs.remote_attempt", 0)
    await fleet.start("standalone")
    await outcomes(fleet, "hours", "done")


async def firings_that_were_claimed_ahead_are_given_back(fleet, app):
    """An action that has always been quick turns slow."""
    await fire(fleet, "long", *(f"quick-{n}" for n in range(1500)))
    history = "SELECT count(*) FROM jobs.history WHERE key LIKE $1 AND outcome = $2"
    await fleet.until(history, 1500, "quick-%", "done")
    slow = [f"slow-{n}" for n in range(20)]
    await fire(fleet, "long", *slow)
    await fleet.until("SELECT count(*) FROM jobs.remote_attempt", 3)
    await fleet.until("SELECT count(*) FROM jobs.timer WHERE key LIKE 'slow-%'", 17)
    for key in slow:
        open_gate(fleet, key)
    await fleet.until(history, 20, "slow-%", "done")
    assert app.log().count("waiting slow-") == 20


async def a_timeout_interrupts_and_rolls_back(fleet, app):
    await fleet.apply('action.gated = { remote = true, timeout = "2s", retries = 0 }')
    await fire(fleet, "gated", "endless")
    await app.says("interrupted endless#1")
    await outcomes(fleet, "endless", "parked")
    await fleet.apply("action.gated = { remote = true }")


async def shutdown_drains_and_then_gives_back(fleet, app):
    await fire(fleet, "gated", "nearly", "far")
    await app.says("waiting nearly#1")
    await app.says("waiting far#1")
    stopped = asyncio.create_task(app.stop())
    await app.says("Graceful shutdown complete")
    open_gate(fleet, "nearly")
    await stopped
    await outcomes(fleet, "nearly", "done")
    await outcomes(fleet, "far", "interrupted")
    assert "interrupted far#1" in app.log()
    assert await fleet.sql.fetchval("SELECT array_agg(key) FROM effect") == ["nearly"]


async def test_mistakes_are_refused_with_their_cure(fleet, trial):
    app = Application.spawn(fleet, "-cp", trial, "mistakes.Mistakes")
    assert await asyncio.to_thread(app.popen.wait) == 0
    lines = (line.split("\t") for line in app.log().splitlines() if line.startswith("refused"))
    refusals = {name: message for _, name, message in lines}
    for name, cure in {
        "Escapes": "set transactional = false",
        "Background": "not be @Async",
        "Promises": "must return void",
        "Twice": "Keep one",
        "Fields": "in a record",
        "Shares": "only if it is transactional",
        "unsaved": "save the entity first",
        "entity": "text, an integer or a UUID",
        "unknown": "no action named 'a'",
        "elsewhere": "@Primary",
    }.items():
        assert cure in refusals[name]
