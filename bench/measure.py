"""Times one run, and refuses it unless all its work was done exactly once."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from bench.children import Children, RunFailed
from bench.contender import Contender, Run, Servers
from bench.works import Figures, Work

POLL_SECONDS = 0.02
GIVE_UP_AFTER = timedelta(minutes=2)


class NotReadyInTime(Exception):
    def __init__(self, short_by: float) -> None:
        self.short_by = short_by


class Entry:
    """A contender entered for a work, with the figures of its runs so far.

    Deadlines are written before the contender starts, so they are set `lead` seconds ahead. A run
    that is not ready by then is thrown away unmeasured, and made again with a longer lead.
    """

    def __init__(self, work: Work, contender: Contender, scale: float) -> None:
        self.work = work
        self.contender = contender
        self.rows = max(1, round(contender.rows * scale))
        self.lead = contender.lead
        self.runs: list[Figures] = []

    async def measure(self, servers: Servers) -> Figures:
        while True:
            try:
                async with self._fresh_run(servers) as run:
                    self.runs.append(await _perform(self.contender, run))
                    return self.runs[-1]
            except NotReadyInTime as late:
                self.lead = (self.lead + late.short_by) * 1.25

    @asynccontextmanager
    async def _fresh_run(self, servers: Servers) -> AsyncIterator[Run]:
        name = f"bench_{secrets.token_hex(4)}"
        url = urlsplit(servers.database_url)._replace(path=f"/{name}").geturl()
        async with connect(servers.database_url) as admin:
            await admin.execute(f"CREATE DATABASE {name}")
            try:
                async with connect(url) as db:
                    starts_at = await _now(db) + timedelta(seconds=self.lead)
                    environment = {
                        "BENCH_DATABASE_URL": url,
                        "BENCH_EFFECT": self.work.effect,
                        "BENCH_STARTS_AT": starts_at.isoformat(),
                    }
                    with tempfile.TemporaryDirectory() as logs:
                        children = Children(Path(logs), environment)
                        yield Run(self.work, self.rows, starts_at, servers, name, url, db, children)
            finally:
                await admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[asyncpg.Connection]:
    db = await asyncpg.connect(url)
    try:
        yield db
    finally:
        await db.close()


async def _perform(contender: Contender, run: Run) -> Figures:
    try:
        await run.work.load(run.db, run.rows, run.starts_at)
        await contender.prepare(run)
        await run.db.execute("VACUUM ANALYZE")
        await run.db.execute("CHECKPOINT")
        await contender.start(run)
        spare = (run.starts_at - await _now(run.db)).total_seconds()
        if spare < contender.settles_in:
            raise NotReadyInTime(contender.settles_in - spare)
        await asyncio.sleep(spare)
        await contender.begin(run)
        seconds = (await _wait_until_finished(contender, run) - run.starts_at).total_seconds()
        await contender.finish(run)
    finally:
        run.children.stop()

    done = await (
        run.work.count_done_once(run.db) if run.work.effect else contender.count_handled(run)
    )
    if done != run.rows:
        raise RunFailed(f"{done:,} were done once, where {run.rows:,} should have been")
    return await run.work.figures(run.db, run.rows, seconds) | run.figures


async def _wait_until_finished(contender: Contender, run: Run) -> datetime:
    """The instant at which a probe first found nothing left, without that probe's own time."""
    spread = run.work.spacing * (run.rows - 1)
    await asyncio.sleep(spread.total_seconds())
    probe = f"SELECT statement_timestamp(), ({contender.unfinished})"
    while True:
        probed_at: datetime
        [(probed_at, unfinished)] = await run.db.fetch(probe)
        if not unfinished:
            return probed_at
        if probed_at > run.starts_at + spread + GIVE_UP_AFTER:
            raise RunFailed(f"work remained {GIVE_UP_AFTER} after the last deadline")
        run.children.check_alive()
        await asyncio.sleep(POLL_SECONDS)


async def _now(db: asyncpg.Connection) -> datetime:
    now: datetime = await db.fetchval("SELECT clock_timestamp()")
    return now
