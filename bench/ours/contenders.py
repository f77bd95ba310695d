"""A producer and workers on Kafka, with default settings and history on."""

import asyncio
import os
import re
import sys
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Literal

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from bench.children import Child
from bench.contender import Contender, Run
from lapse.operations.definitions import edits
from lapse.operations.definitions.stored import Actor
from lapse_runtime.postgres.pool import Database
from lapse_schemas.settings import Settings

LAPSE = [sys.executable, "-m", "lapse"]
ROOT = Path(__file__).parents[2]
# Whether $1 workers have been given partitions of Kafka's.
ARE_SERVING = """
SELECT count(*) >= $1 FROM lapse.instance WHERE partitions > '{}' AND 0 <= ALL (partitions)
"""


@dataclass(frozen=True, kw_only=True)
class Lapse(Contender):
    workers: int = 2

    version: ClassVar[str] = version("lapse")
    settles_in: ClassVar[float] = 2.0

    @abstractmethod
    def definitions(self, run: Run) -> str: ...

    def environment(self, run: Run) -> dict[str, str]:
        return {
            "LAPSE_DATABASE_URL": run.database_url,
            "LAPSE_KAFKA_BROKERS": run.servers.brokers,
            "LAPSE_APP": "bench.ours.handlers:app",
            "PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(ROOT)])),
        }

    def settings(self, run: Run) -> Settings:
        return Settings(database_url=run.database_url, kafka_brokers=run.servers.brokers)

    async def prepare(self, run: Run) -> None:
        file = run.children.logs / "lapse.toml"
        file.write_text(self.definitions(run))
        for command in (["migrate"], ["apply", str(file)]):
            await run.children.call(command[0], [*LAPSE, *command], **self.environment(run))

    async def start(self, run: Run) -> None:
        """Workers first: one that joins after the hints have gone out would get none of them."""
        spawn = partial(run.children.spawn, **self.environment(run))
        names = [f"worker-{n}" for n in range(self.workers)]
        await asyncio.gather(
            *(spawn(name, [*LAPSE, "worker"], ready='"assigned"') for name in names)
        )
        while not await run.db.fetchval(ARE_SERVING, self.workers):
            run.children.check_alive()
            await asyncio.sleep(0.1)
        await spawn("producer", [*LAPSE, "producer"], ready='"started"')

    async def finish(self, run: Run) -> None:
        claims = short = peak = 0.0
        for child in run.children.running:
            samples = await _metrics(child)
            claims += samples.get(("lapse_claim_seconds_bucket", "+Inf"), 0)
            short += samples.get(("lapse_claim_seconds_bucket", "0.1"), 0)
            peak = max(peak, samples["process_resident_memory_bytes", None])
        run.figures["transactions_over_100ms"] = claims - short
        run.figures["process_mb"] = peak / 2**20


@dataclass(frozen=True, kw_only=True)
class Expiring(Lapse):
    def definitions(self, run: Run) -> str:
        return f"""
            [expiry.coupons]
            table = "coupon"
            deadline = "expires_at"
            where = "NOT is_used"
            set = "{run.work.effect}"
            backlog = "run"
            enabled = {"false" if run.work.overdue_by else "true"}"""


@dataclass(frozen=True, kw_only=True)
class Draining(Expiring):
    """Resumes a paused expiry, while fresh deadlines keep coming in the same table."""

    settles_in: ClassVar[float] = 1.0
    unfinished: ClassVar[str] = """
        SELECT true FROM coupon WHERE NOT is_used AND expires_at < now() - interval '30 minutes'
        ORDER BY expires_at DESC, id DESC LIMIT 1"""

    async def prepare(self, run: Run) -> None:
        await super().prepare(run)
        await run.db.execute(
            """INSERT INTO coupon (id, user_id, code, expires_at)
               SELECT -i, 0, 'FRESH', $1::timestamptz + i * interval '50ms'
               FROM generate_series(1, 1200) i""",
            run.starts_at,
        )

    async def begin(self, run: Run) -> None:
        async with Database(self.settings(run)) as db:
            await edits.set_enabled(db, "coupons", True, Actor("bench", "cli"))

    async def finish(self, run: Run) -> None:
        await super().finish(run)
        run.figures["fresh_max_ms"] = await run.db.fetchval("""
            SELECT 1000 * date_part('epoch', max(coalesce(ended_at, now()) - expires_at))
            FROM coupon LEFT JOIN (SELECT unnest(keys) AS key, ended_at FROM lapse.run) done
                 ON key = id::text
            WHERE id < 0 AND expires_at < now() AND (is_used = (key IS NOT NULL))""")
        await run.db.execute("DELETE FROM coupon WHERE id < 0")


@dataclass(frozen=True, kw_only=True)
class Timers(Lapse):
    action: Literal["empty", "each", "reading", "batch", "sql"]

    unfinished: ClassVar[str] = """
        (SELECT true FROM lapse.timer ORDER BY id DESC LIMIT 1)
        UNION ALL (SELECT true FROM lapse.lease LIMIT 1) LIMIT 1"""

    def definitions(self, run: Run) -> str:
        update = f"UPDATE coupon SET {run.work.effect} WHERE id = :key::bigint"
        return f'action.sql.sql = "{update}"' if self.action == "sql" else "# Handlers only."

    async def prepare(self, run: Run) -> None:
        await super().prepare(run)
        if self.action == "reading":  # as in every Django database
            await run.db.execute("""
                CREATE TABLE redemption (
                    coupon bigint REFERENCES coupon DEFERRABLE INITIALLY DEFERRED)""")
        await run.db.execute(
            "SELECT lapse.set_timers(array_agg(id::text), $1, array_agg(expires_at)) FROM coupon",
            self.action,
        )


@dataclass(frozen=True, kw_only=True)
class Remote(Lapse):
    """Timers of the remote action `job`. A subclass starts the application that claims them."""

    workers: int = 1

    unfinished: ClassVar[str] = Timers.unfinished

    def definitions(self, run: Run) -> str:
        return "action.job.remote = true"

    async def prepare(self, run: Run) -> None:
        await super().prepare(run)
        await run.db.execute(
            "SELECT lapse.set_timers(array_agg(id::text), 'job', array_agg(expires_at)) FROM coupon"
        )

    async def finish(self, run: Run) -> None:
        """Lapse's own figures would leave out the application, which does the work."""


async def _metrics(child: Child) -> dict[tuple[str, str | None], float]:
    [url] = re.findall(r'"url": "([^"]+)"', child.output)
    async with aiohttp.request("GET", f"{url}/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    samples = (sample for family in families for sample in family.samples)
    return {(sample.name, sample.labels.get("le")): sample.value for sample in samples}
