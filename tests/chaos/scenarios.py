"""The faults that Lapse promises to ride out. Each runs under the full load, on default settings.

Sleeps here are how long a fault lasts, or how long the load runs around it.
"""

import asyncio
import json
import os
import random
import re
import signal
import time
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lapse_runtime import kafka
from lapse_runtime.store import concerns
from tests.chaos import bad_citizens as citizens
from tests.chaos import faults
from tests.chaos.stage import HERE, Stage
from tests.support.waiting import until

SCENARIOS = {}
EVENTS = ("commands", "orders")
# Timers that events can cancel wait for their topics, and publishing waits for its own.
NEED_KAFKA = (*EVENTS, "by_publish", "published slot")


@dataclass
class Scenario:
    name: str
    act: Callable
    limit: float | None  # seconds of lateness; None where nothing can fire during the fault
    exempt: tuple[str, ...] = ()  # kinds of deadline that the fault is meant to delay
    must_find: tuple[str, ...] = ()  # breaches, where Lapse is sabotaged
    stage: dict = field(default_factory=dict)
    prepare: Callable | None = None  # what must already be so when the load starts

    async def run(self, servers, directory, seed, **options):
        async with Stage(servers, directory / self.name, seed, **self.stage).set_up() as stage:
            if self.prepare:
                await self.prepare(stage)
            await stage.start_schedules()
            await asyncio.sleep(1.5)  # in which every process hears of the definitions
            async with stage.load.running():
                await asyncio.sleep(2)
                await self.act(stage, **options)
                await asyncio.sleep(2)
            result = await stage.reckon()
        if seconds := result.verdict.worst_lateness.get("interrupted"):
            # What was under a lease when its worker died has to wait for the lease to end.
            # An event that a drain gave up on has to wait for Kafka too.
            limit = None if self.exempt == NEED_KAFKA else self.limit and 10
            result.timings["the latest interrupted firing"] = seconds, limit
        if self.exempt == EVENTS:
            # A dead producer's partitions are not read until Kafka gives its place up.
            seconds = max(result.verdict.worst_lateness[kind] for kind in EVENTS)
            result.timings["the latest timer from an event"] = seconds, 10
        return result

    def failures(self, result):
        """What went wrong, however busy the machine was."""
        if self.must_find:
            missed = (name for name in self.must_find if not result.verdict.breaches[name])
            return [f"the checker found nothing {name}" for name in missed]
        return result.verdict.examples + result.problems

    def lateness(self, result):
        """The worst among deadlines that were waiting, and its kind."""
        by_kind = result.verdict.worst_lateness
        return max((by_kind[kind], kind) for kind in by_kind.keys() - {"interrupted", *self.exempt})

    def delays(self, result):
        """What was too slow, which means something only on a quiet machine."""
        seconds, kind = self.lateness(result)
        timings = result.timings | {f"the latest {kind}": (seconds, self.limit)}
        return [
            f"{what} took {took:.1f} s, over the limit of {limit} s"
            for what, (took, limit) in timings.items()
            if limit and took > limit
        ]


def scenario(limit, exempt=(), must_find=(), prepare=None, **stage):
    def register(act):
        name = act.__name__.replace("_", "-")
        SCENARIOS[name] = Scenario(name, act, limit, exempt, must_find, stage, prepare)
        return act

    return register


def sabotaged(part):
    path = os.pathsep.join(filter(None, [str(HERE / "sabotage"), os.environ.get("PYTHONPATH")]))
    return {"SABOTAGE": part, "PYTHONPATH": path}


def pick(stage, role):
    return random.Random(stage.seed).choice(stage.each(role))


@scenario(limit=1)
async def calm(stage):
    await faults.replay(stage)


# Processes.


@scenario(limit=3)
async def worker_killed(stage):
    for place in ("transaction", "committed", "lease"):
        await faults.kill_at(stage, stage.each("worker")[0], place)


@scenario(limit=3, exempt=EVENTS)
async def producer_killed(stage):
    for producer in stage.each("producer"):
        await faults.kill(stage, producer)
        await asyncio.sleep(7)  # until Kafka has given its place up; the soak overlaps deaths


@scenario(limit=5)
async def workers_frozen(stage):
    one, other, _ = stage.each("worker")
    await asyncio.gather(
        faults.freeze_at(stage, one, "transaction", 12), faults.freeze_at(stage, other, "lease", 12)
    )


@scenario(limit=10)
async def producer_frozen(stage):
    await faults.freeze(stage, pick(stage, "producer"), 12)


@scenario(limit=3)
async def rolling_restart(stage):
    for member in list(stage.members):
        await faults.restart(stage, member)


@scenario(limit=3)
async def scaling(stage):
    for wanted in (1, 4, 2, 6):
        workers = stage.each("worker")
        await asyncio.gather(*map(stage.end, workers[wanted:]))
        await stage.start(*["worker"] * (wanted - len(workers)))
        await asyncio.sleep(1)


async def skew_clocks(stage):
    libraries = sorted(Path("/usr/lib").glob("**/faketime/libfaketime.so.1"))
    assert libraries, "This scenario needs libfaketime: apt-get install libfaketime"
    true_to_time = list(stage.members)
    for minutes in (+5, -5):
        for member in await stage.start(
            *("producer", "worker"),
            LD_PRELOAD=str(libraries[0]),
            FAKETIME=f"{minutes:+}m",
            FAKETIME_DONT_FAKE_MONOTONIC="1",
            FAKETIME_FORCE_MONOTONIC_FIX="0",
        ):
            its_time = datetime.fromisoformat(member.process.events("started")[0]["timestamp"])
            skew = (its_time - datetime.now(UTC)) / timedelta(minutes=1)
            stage.expect(round(skew) == minutes, f"a clock is off by {skew:.1f} minutes")
    for member in true_to_time:
        await stage.end(member)


@scenario(limit=1, prepare=skew_clocks)
async def clocks_skewed(stage):
    await asyncio.sleep(10)


@scenario(limit=None, rate=300)
async def no_worker(stage, machine_free, seconds=600):
    await asyncio.gather(*map(stage.end, stage.each("worker")))
    await asyncio.sleep(0.8 * seconds)
    records, megabytes = await _footprint(stage)
    await asyncio.sleep(0.2 * seconds)
    records_now, megabytes_now = await _footprint(stage)
    stage.notes.append(f"{records_now:,} records in the topic; producers of {megabytes_now} MB")
    stage.expect(records_now == records, f"the topic grew by {records_now - records} at the end")
    stage.expect(megabytes_now <= megabytes + 5, f"a producer grew from {megabytes} MB at the end")
    await machine_free.wait()  # each schedule catches up one firing at a time
    await stage.start("worker", "worker")


async def _footprint(stage):
    statuses = (Path(f"/proc/{member.pid}/status").read_text() for member in stage.members)
    kilobytes = max(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) for status in statuses)
    return sum((await faults.topic_ends(stage)).values()), kilobytes // 1024


# Kafka.


@scenario(limit=5, exempt=NEED_KAFKA)
async def kafka_down(stage, seconds=60):
    """Every process is replaced meanwhile, so the fleet that ends the outage began in it."""
    server = stage.servers.kafka
    async with _degraded(stage):
        await asyncio.to_thread(server.kill)
        await _replace_all(stage, seconds)
        await asyncio.to_thread(server.start)


@scenario(limit=5, exempt=NEED_KAFKA)
async def kafka_frozen(stage, seconds=25):
    async with _degraded(stage):
        await asyncio.gather(faults.freeze_kafka(stage, seconds), _replace_all(stage, seconds - 3))


@scenario(limit=5, exempt=NEED_KAFKA, brokers=3)
async def leader_lost(stage):
    for broker in stage.brokers:  # each leads a third of the partitions
        async with _degraded(stage, surely=False):
            await faults.crash(stage, broker, 12)


async def _replace_all(stage, seconds):
    over_at = time.monotonic() + seconds
    await asyncio.sleep(6)
    old = list(stage.members)
    for member in old:
        stage.expect(await member.process.is_ready(), f"a {member.role} was not ready")
    await stage.start("producer", "worker", "worker")
    await asyncio.gather(*map(stage.end, old))
    await asyncio.sleep(over_at - time.monotonic())


@asynccontextmanager
async def _degraded(stage, surely=True):
    """Status must say so during the block, and afterwards hints must go through Kafka again."""

    async def is_degraded():
        return any(each.state == "degraded" for each in await concerns.find(stage.fleet.db))

    async def records():
        return sum((await faults.topic_ends(stage)).values())

    said = asyncio.create_task(until(is_degraded, patience=600))
    with stage.abruptly():
        yield
        over_at = time.monotonic()
        stage.expect(said.done() or not surely, "status never said that it was degraded")
        said.cancel()
        await until(is_degraded, False)
    stage.timings["handing back to Kafka"] = time.monotonic() - over_at, 20
    before = await records()
    await asyncio.sleep(3)
    stage.expect(await records() > before + 20, "hints did not go back to Kafka")


@scenario(limit=None)
async def cancels_waiting(stage):
    """The cancels are published in good time, but no producer runs until after the deadline."""
    due = datetime.now(UTC) + timedelta(seconds=10)
    keys = [f"waiting-{number}" for number in range(200)]
    promise = "INSERT INTO promise SELECT unnest($1::text[]), $2, 'orders', $3"
    await stage.sql.execute(promise, keys[:1], due, "once")
    await stage.sql.execute(promise, keys[1:], due, "never")
    set_all = "SELECT lapse.set_timer(key, 'on_order', $2::timestamptz) FROM unnest($1::text[]) key"
    await stage.sql.execute(stage.named(set_all), keys, due)
    await asyncio.gather(*map(stage.end, stage.each("producer")))
    async with kafka.producer(stage.fleet.settings) as producer:
        for key in keys[1:]:
            cancel = json.dumps({"op": "cancel", "key": key}).encode()
            await producer.send(f"{stage.namespace}.orders", cancel)
    await asyncio.sleep((due - datetime.now(UTC)).total_seconds() + 3)
    await stage.start("producer")
    started = time.monotonic()
    await until(lambda: stage.sql.fetchval("SELECT true FROM effect WHERE key = $1", keys[0]))
    stage.timings["the timer that was not cancelled"] = time.monotonic() - started, 5


@scenario(limit=10)
async def topic_deleted(stage):
    await faults.delete_topic(stage)
    await asyncio.sleep(8)


@scenario(limit=10)
async def offsets_rewound(stage):
    await asyncio.gather(*map(stage.end, stage.each("worker")))
    await faults.rewind_offsets(stage)
    await stage.start("worker", "worker")


@scenario(limit=3)
async def partitions_added(stage):
    await faults.add_partitions(stage, 4)
    read = "SELECT count(DISTINCT each) FROM lapse.instance, unnest(partitions) each"
    await until(lambda: stage.sql.fetchval(stage.named(read)), 10)


# PostgreSQL.


@scenario(limit=None)
async def postgres_crashed(stage):
    with stage.abruptly():
        await asyncio.to_thread(stage.servers.postgres.kill)
        back_at = time.monotonic() + 8
        for member in stage.members:
            await until(member.process.is_ready, False)
        await asyncio.sleep(back_at - time.monotonic())
        await asyncio.to_thread(stage.servers.postgres.start)
        started = time.monotonic()
        for member in stage.members:
            await until(member.process.is_ready)
    stage.timings["becoming ready again"] = time.monotonic() - started, 15


@scenario(limit=10, proxied=True)
async def link_silent(stage):
    one, other, _ = stage.each("worker")
    await asyncio.gather(
        faults.silence_in_transaction(stage, one),
        faults.silence(stage, other, seconds=8),
        faults.silence(stage, pick(stage, "producer")),
    )


@scenario(limit=3, proxied=True)
async def link_slow(stage):
    for member in stage.members:
        member.link.delay = 0.03
    await asyncio.sleep(8)


@scenario(limit=10, proxied=True)
async def commit_replies_lost(stage):
    await asyncio.gather(*(faults.lose_commit_replies(stage, each, 30) for each in stage.members))


@scenario(limit=1)
async def old_snapshot(stage, seconds=25):
    """Half a million dead rows pile up, at the head of the indexes, that nothing may remove."""
    snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM coupon LIMIT 1"
    held = asyncio.create_task(faults.hold_locks(stage, snapshot, seconds + 1))
    for _ in range(5 * seconds):
        await asyncio.gather(
            asyncio.sleep(0.2),
            stage.sql.execute("""
                INSERT INTO coupon (expires_at)
                SELECT now() + random() * interval '2s' FROM generate_series(1, 4000)"""),
        )
    await held


# The application.


@scenario(limit=1)
async def bad_rows(stage):
    """More than a batch of them, older than all others, and a row that stays locked."""
    await stage.sql.execute("""
        INSERT INTO coupon (expires_at, is_bad)
        SELECT now() - interval '1 day', true FROM generate_series(1, 5000)""")
    locked = await stage.sql.fetchval("""
        INSERT INTO coupon (expires_at, told_at) VALUES (now() + interval '1s', 'infinity')
        RETURNING id""")
    await faults.hold_locks(stage, f"SELECT FROM coupon WHERE id = {locked} FOR UPDATE", 6)
    tried = stage.named("SELECT count(*) FROM lapse.mark WHERE state = 'retrying'")
    await until(lambda: stage.sql.fetchval(tried), 5000)
    await stage.sql.execute("UPDATE coupon SET is_bad = false WHERE is_bad")


@scenario(limit=1, exempt=("voucher",))
async def definition_broken(stage):
    def broken():
        return stage.sql.fetchval(stage.named("SELECT array_agg(subject) FROM lapse.broken"))

    def log_lines():
        return sum(member.process.log().count("\n") for member in stage.members)

    drop = "ALTER TABLE voucher DROP ends_at"
    restore = """
        ALTER TABLE voucher ADD ends_at timestamptz;
        UPDATE voucher SET ends_at = due_at FROM promise WHERE promise.key = voucher.key;
        CREATE INDEX ON voucher (ends_at, key) WHERE is_live"""
    revoke = f"REVOKE UPDATE ON voucher FROM {stage.namespace}"
    grant = f"GRANT UPDATE ON voucher TO {stage.namespace}"
    lines = log_lines()
    for damage, repair in [(drop, restore), (revoke, grant)]:
        await stage.sql.execute("""SELECT promise('voucher', ARRAY(
            SELECT generate_series(now(), now() + interval '5s', interval '10ms')))""")
        await asyncio.sleep(0.5)
        await stage.sql.execute(damage)
        await asyncio.sleep(3)
        await until(broken, ["expiry.voucher"])
        await stage.sql.execute(repair)
        await until(broken, None)
    stage.expect(log_lines() - lines < 30, f"{log_lines() - lines} lines were logged")


@scenario(limit=3)
async def opposite_lock_order(stage):
    """The worker holds a timer and wants its purchase. The application does the reverse."""

    async def customer(chance):
        for _ in range(12):
            key, due_at = await stage.sql.fetchrow(
                stage.named("""
                    WITH made AS (
                        INSERT INTO promise (kind, due_at)
                        VALUES ('touch_purchase', clock_timestamp() + interval '0.3s') RETURNING *
                    ), bought AS (INSERT INTO purchase SELECT key FROM made)
                    SELECT key, due_at FROM made, lapse.set_timer(key, kind, due_at)""")
            )
            async with stage.sql.acquire() as connection, connection.transaction():
                await connection.execute("UPDATE purchase SET touches = 1 WHERE key = $1", key)
                await connection.execute("SELECT pg_sleep_until($1)", due_at)
                await asyncio.sleep(chance.uniform(0, 0.1))
                started = time.monotonic()
                cancel = stage.named("SELECT lapse.cancel_timer($1, 'touch_purchase')")
                if await connection.fetchval(cancel, key):
                    await connection.execute(
                        "UPDATE promise SET fate = 'never' WHERE key = $1", key
                    )
                waits.append(time.monotonic() - started)

    waits = []
    await asyncio.gather(*(customer(random.Random(f"{stage.seed} {n}")) for n in range(8)))
    stage.expect(max(waits) > 0.05, "the application never met a worker's lock")
    stage.timings["the application's longest wait"] = max(waits), 1


@scenario(limit=1, prepare=citizens.prepare)
async def bad_citizens(stage):
    unnamed = citizens.CULPRITS - await citizens.let_loose(stage, 8)
    stage.expect(not unnamed, f"no concern named {unnamed}")
    await until(lambda: citizens.parked(stage), citizens.PARKED)


@scenario(limit=10)
async def poison_pill(stage):
    for action, most in {"bad_killer": 3, "bad_blocker": 1}.items():
        deaths = await citizens.set_deadly_timer(stage, action)
        stage.expect(deaths <= most, f"{action} ended {deaths} processes")


@scenario(limit=1, exempt=("missed",))
async def fortnight_missed(stage):
    kept = {"skip": 0, "once": 1, "all": 1_000}
    await stage.fleet.apply(
        "".join(
            f"""
            [schedule.missed-{policy}]
            cron = "* * * * * *"
            starts_at = 2999-01-01T00:00:00Z
            action = "by_sql"
            missed = "{policy}"
            """
            for policy in kept
        )
    )
    # As if nothing had run since then.
    back = """
        UPDATE lapse.schedule SET next_at = date_trunc('second', now()) - interval '14 days'
        WHERE name LIKE 'missed-%' RETURNING now()"""
    began = await stage.sql.fetchval(stage.named(back))
    current = "SELECT count(DISTINCT key) FROM effect WHERE key LIKE 'missed-%' AND due_at > $1"
    await until(lambda: stage.sql.fetchval(current, began), len(kept))
    stage.timings["catching up"] = (datetime.now(UTC) - began).total_seconds(), 15
    for policy, count in kept.items():
        first, ran_at = await stage.sql.fetchrow(
            "SELECT min(due_at), min(at) FROM effect WHERE key = $1", f"missed-{policy}"
        )
        reach = timedelta(seconds=60 + count)  # the default grace, and what the policy keeps
        is_right = began - reach <= first <= ran_at - reach + timedelta(seconds=1)
        stage.expect(is_right, f'missed = "{policy}" began {began - first} back')
        stage.expect_slots(f"missed-{policy}", first, "missed")


# Proof that the checker can fail.


@scenario(limit=None, must_find=("doubled", "early", "stale"), environment=sabotaged("guard"))
async def without_the_guard(stage):
    stage.patience = 5
    await faults.replay(stage)


@scenario(limit=None, must_find=("lost",), environment=sabotaged("resending"))
async def without_resending(stage):
    stage.patience = 15  # in which the same fault is long over with resending: see `hints-lost`
    await hints_lost(stage)


@scenario(limit=None)
async def hints_lost(stage):
    """Every copy of the hints goes at once: those that workers hold, and the topic."""
    with stage.abruptly():
        await asyncio.gather(*(stage.end(each, signal.SIGKILL) for each in stage.each("worker")))
    await faults.delete_topic(stage)
    await stage.start("worker")
