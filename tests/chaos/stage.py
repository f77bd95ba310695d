"""One scenario's world: a database, a fleet, the application's load, and the final reckoning."""

import asyncio
import secrets
import signal
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

import asyncpg
from aiokafka.admin import NewTopic

from lapse_runtime import kafka
from lapse_schemas.namespace import in_namespace
from tests.chaos import checker
from tests.chaos.link import Link
from tests.chaos.load import Load
from tests.chaos.outside import Outside
from tests.ops.brokers import another_broker
from tests.support.fleet import Fleet, Process
from tests.support.waiting import until

HERE = Path(__file__).parent
SCHEDULED = ["by_sql", "transactional", "leased", "by_webhook", "by_publish"]

_PROMISE_SLOTS = """
INSERT INTO promise (key, due_at, kind, told_at, fate)
SELECT $1, slot, $2, $3, CASE WHEN slot > $5 THEN 'either' ELSE 'once' END
FROM generate_series($4, $5::timestamptz + interval '10 minutes', interval '1s') slot
"""
# We take two things from Lapse's history: which slots the overlap rule passed over, and which
# firings were interrupted, since those have their own limit on lateness.
_EXCUSE_OVERLAPS = """
UPDATE promise SET fate = 'never' FROM lapse.history
WHERE origin = 'schedule' AND outcome = 'skipped' AND source NOT LIKE '%-overlapping'
  AND (promise.key, promise.due_at) = (source, history.due_at)
"""
_NOTE_INTERRUPTED = """
UPDATE promise SET kind = 'interrupted' FROM lapse.history
WHERE outcome = 'interrupted' AND (promise.key, promise.due_at) = (history.key, history.due_at)
"""
_LEFT_BEHIND = {
    "firings recorded as done twice": """
        SELECT count(*) - count(DISTINCT (source, action, key, due_at)) FROM lapse.history
        WHERE outcome = 'done' AND source <> 'coupon'""",
    # If the bad citizens' one failing purge runs last, nothing shows that its action is sound.
    "cancelled timers still set": """
        SELECT count(*) FROM lapse.timer WHERE keyed AND key NOT IN (
            SELECT key FROM promise WHERE fate = 'either'
        ) AND (action, key, id::text) NOT IN (
            SELECT 'bad_purge', '5', row FROM lapse.setback WHERE state = 'broken')""",
    "firings parked": "SELECT count(*) FROM lapse.failure WHERE source NOT LIKE 'bad%'",
    "leases left": "SELECT count(*) FROM lapse.lease",
}


@dataclass(eq=False)
class Member:
    role: str
    process: Process
    link: Link | None

    @property
    def pid(self):
        return self.process.popen.pid

    def send(self, number):
        self.process.popen.send_signal(number)


@dataclass
class Result:
    verdict: checker.Verdict
    problems: list[str]  # other than breaches
    notes: list[str]
    timings: dict[str, tuple[float, float]] = field(default_factory=dict)  # seconds, and the limit


class Stage:
    def __init__(
        self, servers, directory, seed, *, rate=2_000, proxied=False, environment=None, brokers=1
    ):
        self.servers = servers
        self.directory = directory
        self.seed = seed
        self.namespace = f"chaos{secrets.token_hex(4)}"
        self.members = []
        self.problems = []
        self.notes = []
        self.timings = {}
        self.patience = 90
        self.brokers = []  # those besides the first, which is also the controller
        self._broker_count = brokers
        self._rate = rate
        self._proxied = proxied
        self._environment = environment or {}
        self._schedules = {}
        self._abrupt_times = []

    @asynccontextmanager
    async def set_up(self):
        """Two producers and three workers, ready, with the shop's definitions applied."""
        self.directory.mkdir(parents=True)
        async with AsyncExitStack() as self._stack:
            enter = self._stack.enter_async_context
            url = await enter(self._database())
            await self._start_brokers()
            addresses = ",".join(each.brokers for each in (self.servers.kafka, *self.brokers))
            fleet = Fleet(self.directory, url, self.namespace, addresses)
            self.fleet = await enter(fleet)
            self._stack.callback(self._kill_all)
            self.outside = await enter(Outside(fleet))
            await fleet.migrate()
            await self._create_topics()
            await self.sql.execute(self.named((HERE / "shop.sql").read_text()))
            await self.sql.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {self.namespace}")
            fleet.use_app((HERE / "handlers.py").read_text())
            await self.start("producer", "producer", "worker", "worker", "worker")
            shop = Template((HERE / "shop.toml").read_text())
            await fleet.apply(shop.substitute(namespace=self.namespace, receiver=self.outside.url))
            self.load = Load(self.sql, fleet.settings, self.seed, self._rate)
            yield self

    @asynccontextmanager
    async def _database(self):
        """Lapse gets a role of its own, with no more than grants on the shop's tables."""
        name, password = self.namespace, secrets.token_hex(8)
        server = urlsplit(self.servers.postgres.url)._replace(path=f"/{name}")
        async with asyncpg.create_pool(self.servers.postgres.url, min_size=0) as admin:
            await admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
            await admin.execute(f"CREATE DATABASE {name} OWNER {name}")
        self.sql = await asyncpg.create_pool(server.geturl(), min_size=0, max_size=20)
        try:
            yield server._replace(netloc=f"{name}:{password}@127.0.0.1:{server.port}").geturl()
        finally:
            self.sql.terminate()

    async def _start_brokers(self):
        for number in range(2, self._broker_count + 1):
            broker = another_broker(self.servers.kafka, self.directory, number)
            self._stack.push_async_callback(asyncio.to_thread, broker.stop)
            self.brokers.append(broker)
        await asyncio.gather(*(asyncio.to_thread(each.start) for each in self.brokers))

    async def _create_topics(self):
        stamped = {"message.timestamp.type": "LogAppendTime"}
        async with kafka.admin(self.fleet.settings) as admin:
            await admin.create_topics(
                [
                    NewTopic(
                        f"{self.namespace}.fired", 1, self._broker_count, topic_configs=stamped
                    ),
                    NewTopic(f"{self.namespace}.orders", 3, self._broker_count),
                ]
            )

    def _kill_all(self):
        while self.fleet.processes:
            popen = self.fleet.processes.pop().popen
            popen.kill()
            popen.wait()

    def named(self, sql):
        return in_namespace(sql, self.namespace)

    def each(self, role):
        return [member for member in self.members if member.role == role]

    async def start(self, *roles, **environment):
        started = [await self.spawn(role, **environment) for role in roles]
        for member in started:
            await until(member.process.is_ready, patience=120)
        self.members += started
        return started

    async def spawn(self, role, **environment):
        link, environment = None, self._environment | environment
        if self._proxied:
            link = Link(self.fleet.environment["LAPSE_DATABASE_URL"])
            environment["LAPSE_DATABASE_URL"] = await link.open()
            self._stack.callback(link.close)
        return Member(role, self.fleet.spawn(role, **environment), link)

    async def end(self, member, number=signal.SIGTERM):
        self.members.remove(member)
        member.send(number)
        await until(lambda: member.process.popen.poll() is not None, patience=120)
        if number == signal.SIGTERM and (code := member.process.popen.returncode):
            self.problems.append(f"{member.process.log_file.name} ended with {code}")

    @contextmanager
    def abruptly(self):
        """Marks a crash or a stall. Attempts under way, which a lease bounds, may be repeated."""
        began, lease = datetime.now(UTC), self.fleet.settings.lease
        yield
        self._abrupt_times.append((began - lease, datetime.now(UTC) + lease))

    def expect(self, holds, problem):
        if not holds:
            self.problems.append(problem)

    def expect_slots(self, schedule, first, kind="schedule"):
        """Each second from `first` until the load ends, the schedule is to fire."""
        self._schedules[schedule] = kind, datetime.now(UTC), first

    async def start_schedules(self):
        first = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
        overlaps = {"overlapping": "allow", "alone": "skip"}
        toml = ""
        for action in SCHEDULED:
            for manner, overlap in overlaps.items():
                toml += f"""
                    [schedule.{action}-{manner}]
                    every = "1s"
                    starts_at = {first.isoformat()}
                    action = "{action}"
                    overlap = "{overlap}"
                    grace = "1h"
                """
                kind = "published slot" if action == "by_publish" else "schedule"
                self.expect_slots(f"{action}-{manner}", first, kind)
        await self.fleet.apply(toml)

    async def reckon(self):
        """Once the load has ended: wait for the fleet to finish, stop it, and check everything."""
        ended = datetime.now(UTC)
        for name, promised in self._schedules.items():
            await self.sql.execute(_PROMISE_SLOTS, name, *promised, ended)
        give_up_at = time.monotonic() + self.patience
        while await self._is_busy() and time.monotonic() < give_up_at:
            await asyncio.sleep(0.5)
        for member in self.members:
            with suppress(AssertionError):  # it has exited, which `end` reports
                ready = await member.process.get("/readyz")
                self.expect(ready.is_success, f"{member.process.log_file.name}: {ready.text}")
        await asyncio.gather(*map(self.end, list(self.members)))
        await self._gather_effects()
        await self.sql.execute(self.named(_NOTE_INTERRUPTED))
        for problem, query in _LEFT_BEHIND.items():
            count = await self.sql.fetchval(self.named(query))
            self.expect(not count, f"{count} {problem}")
        for process in self.fleet.processes:
            self.expect("Traceback" not in process.log(), f"{process.log_file.name}: a traceback")
        self.problems += (f"the application got: {error}" for error in set(self.load.errors))
        verdict = await checker.check(self.sql, self._abrupt_times)
        return Result(verdict, self.problems, self.notes, self.timings)

    async def _gather_effects(self):
        await self.outside.store(self.sql)
        await self.sql.execute(self.named(_EXCUSE_OVERLAPS))

    async def _is_busy(self):
        await self._gather_effects()
        return await checker.is_waiting(self.sql) or await self.sql.fetchval(
            self.named("""
                SELECT EXISTS (SELECT FROM lapse.lease WHERE started_at < now() - interval '0.5s')
                    OR EXISTS (SELECT FROM lapse.timer WHERE attempt > 1)""")
        )
