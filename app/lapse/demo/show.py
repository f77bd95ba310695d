"""`lapse demo`: the shop trades on private servers while a worker dies, and is then audited."""

import asyncio
import os
import secrets
import tempfile
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from lapse.demo import shop, tally
from lapse.demo.display import Display, Scene
from lapse.demo.fleet import Fleet
from lapse.dev import free_port, private_servers
from lapse_runtime import kafka, logs
from lapse_runtime.loops import running
from lapse_runtime.postgres.migrate import migrate
from lapse_runtime.postgres.pool import Database
from lapse_schemas.settings import Settings

LENGTH = timedelta(seconds=30)
PATIENCE = timedelta(seconds=20)  # for what is still undone at the end
CROWD = 10
FLASH_COUPONS = 20_000


def run_demo(*, keep: bool) -> None:
    display = Display()
    display.say("Starting a private PostgreSQL and Kafka ...", "dim")
    with (
        tempfile.TemporaryDirectory(prefix="lapse-demo-") as folder,
        private_servers(Path(folder), require_kafka=False) as servers,
    ):
        try:
            if servers.kafka_problem:
                display.say(servers.kafka_problem, "yellow")
                display.say("Going on without Kafka, with `lapse standalone`.", "yellow")
            asyncio.run(_run(_settle_on(servers.environment), Path(folder), display, keep))
        finally:
            for server in servers:
                server.kill()  # the data is thrown away, so a clean shutdown is wasted


def _settle_on(servers: dict[str, str]) -> Settings:
    """The user's own settings are meant for another Lapse, and must not reach this one."""
    for name in [name for name in os.environ if name.upper().startswith("LAPSE_")]:
        del os.environ[name]
    os.environ.update(servers, LAPSE_APP=f"{shop.__name__}:app")
    return Settings.load()


async def _run(settings: Settings, folder: Path, display: Display, keep: bool) -> None:
    logs.configure(settings, "demo")
    async with Database(settings) as db:
        await migrate(db)
        if settings.kafka_brokers:
            await kafka.ensure_topics(settings)
        await shop.set_up(db)
        with Fleet(db, folder) as fleet:
            roles = ["producer", *["worker"] * 3] if settings.kafka_brokers else ["standalone"]
            display.say(f"Starting Lapse: {', '.join(roles)}, api ...", "dim")
            port, token = free_port(), secrets.token_urlsafe(24)
            for role in roles:
                fleet.start(role)
            fleet.start("api", LAPSE_HTTP_PORT=str(port), LAPSE_API_TOKEN=token)
            await fleet.wait_until_ready()
            console = f"Console: http://127.0.0.1:{port}/sign-in#token={token}"
            display.say(console)
            async with running(shop.trade(db, CROWD)):
                display.say(tally.verdict(await _Show(db, fleet, display).play()), "bold green")
                if not keep:
                    return display.say("To stay and explore the console: lapse demo --keep", "dim")
                display.say(f"{console}\nThe shop stays open until you press Ctrl-C.")
                with suppress(asyncio.CancelledError):  # here, Ctrl-C is the proper way to end
                    while True:
                        await asyncio.sleep(1)
                        await fleet.refresh()


class _Show:
    def __init__(self, db: Database, fleet: Fleet, display: Display) -> None:
        self._db = db
        self._fleet = fleet
        self._display = display
        self._scene = Scene(LENGTH.total_seconds(), fleet.members)

    async def play(self) -> list[tally.Count]:
        self._opened_at = await self._now()
        with self._display.showing(self._scene):
            await self._story()
            await self._watch_until(LENGTH.total_seconds())
            self._announce("Time is up. These counts are read back from the shop's tables.")
            while self._has_work_left() and await self._now() < self._opened_at + LENGTH + PATIENCE:
                await self._look()
            await self._look()
        return self._scene.counts

    async def _story(self) -> None:
        self._announce("Coupons run out, stories vanish, and timers cancel unpaid orders.")
        await self._watch_until(6)
        await shop.start_flash_sale(self._db, FLASH_COUPONS, timedelta(seconds=4))
        self._announce(f"A flash sale: {FLASH_COUPONS:,} coupons will run out at the same instant.")
        await self._watch_until(15)
        victim = max(self._fleet.members, key=lambda member: member.done)
        self._fleet.kill(victim)
        self._announce(f"Killed {victim.name} (SIGKILL) with deadlines in its hands.", "bold red")
        await self._watch_until(20)
        self._announce(f"Started {self._fleet.start(victim.role).name} in its place.")

    def _announce(self, news: str, style: str = "cyan") -> None:
        self._display.announce(self._scene, news, style)

    def _has_work_left(self) -> bool:
        return any(count.done < count.due for count in self._scene.counts)

    async def _watch_until(self, second: float) -> None:
        while self._scene.elapsed < second:
            await self._look()

    async def _look(self) -> None:
        await asyncio.sleep(0.4)
        scene, since = self._scene, self._opened_at
        until = min(await self._now(), since + LENGTH)
        scene.elapsed = (until - since).total_seconds()
        scene.counts = await tally.count(self._db, since, until)
        scene.lateness = await tally.worst_lateness(self._db, since, until)
        await self._fleet.refresh()
        self._display.show(scene)

    async def _now(self) -> datetime:
        now: datetime = await self._db.fetchval("SELECT now()")
        return now
