"""What a scenario plays on: a database and topics of its own, and Lapse with default settings."""

import asyncio
import secrets
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import asyncpg

from bench.children import Children, RunFailed
from bench.measure import connect
from bench.ours.contenders import ARE_SERVING, LAPSE
from bench.width import usage
from bench.width.figures import Figure
from lapse.dev import Servers, free_port
from lapse.operations.definitions import apply as applying
from lapse.operations.definitions import edits
from lapse.operations.definitions.stored import Actor
from lapse_runtime import kafka
from lapse_runtime.postgres.migrate import migrate
from lapse_runtime.postgres.pool import Database
from lapse_schemas.settings import Settings

WORKERS = 2
PATIENCE = 300
ACTOR = Actor("bench", "cli")


class Stage:
    def __init__(self, servers: Servers, db: Database, folder: Path, scale: float) -> None:
        self.servers = servers
        self.db = db
        self.url = db.settings.database_url.get_secret_value()
        self.folder = folder
        self._scale = scale
        environment = {"LAPSE_DATABASE_URL": self.url, "LAPSE_NAMESPACE": db.namespace}
        self.children = Children(folder, servers.environment | environment)

    def sized(self, rows: int) -> int:
        return max(10, round(rows * self._scale))

    def lasting(self, seconds: float) -> float:
        return max(1, seconds * min(1, self._scale))

    async def fetch(self, sql: str, *arguments: object) -> list[asyncpg.Record]:
        async with self.db.session(timeout=None) as session:
            return await session.fetch(sql, *arguments)

    async def value(self, sql: str, *arguments: object) -> Any:
        return (await self.fetch(sql, *arguments))[0][0]

    async def execute(self, sql: str, *arguments: object) -> int:
        async with self.db.session(timeout=None) as session:
            return await session.execute(sql, *arguments)

    async def load(self, insert: str, numbers: range, *arguments: object) -> None:
        """Run an INSERT ... SELECT with `i` taking each of `numbers`, half on each of two cores."""
        middle = len(numbers) // 2
        await asyncio.gather(
            *(
                self.execute(
                    f"{insert} FROM (SELECT generate_series({half.start}, {half.stop - 1})) n (i)",
                    *arguments,
                )
                for half in (numbers[:middle], numbers[middle:])
            )
        )

    async def settle(self) -> None:
        """Do now what PostgreSQL would otherwise do in mid-measurement."""
        await self.execute("VACUUM (ANALYZE, INDEX_CLEANUP off, TRUNCATE off)")
        await self.execute("CHECKPOINT")

    async def soon(self, seconds: float) -> datetime:
        now: datetime = await self.value("SELECT clock_timestamp()")
        return now + timedelta(seconds=seconds)

    async def apply(self, definitions: str, **options: Any) -> None:
        chosen = applying.Options(**options)
        await applying.apply(self.db, definitions.encode(), ACTOR, chosen, {}, lambda _: None)

    async def pause(self, name: str) -> None:
        await edits.set_enabled(self.db, name, False, ACTOR)

    async def resume(self, name: str) -> None:
        await edits.set_enabled(self.db, name, True, ACTOR)

    async def start_lapse(self) -> None:
        roles = {"producer": "producer"} | {f"worker-{n}": "worker" for n in range(WORKERS)}
        await asyncio.gather(
            *(
                self.children.spawn(name, [*LAPSE, role], ready='"started"')
                for name, role in roles.items()
            )
        )
        await self.until(ARE_SERVING, WORKERS)
        await asyncio.sleep(0.5)  # for the producer to hear of them

    async def start_api(self) -> aiohttp.ClientSession:
        port, token = free_port(), secrets.token_urlsafe(24)
        await self.children.spawn(
            "api",
            [*LAPSE, "api"],
            ready='"started"',
            LAPSE_HTTP_PORT=str(port),
            LAPSE_API_TOKEN=token,
        )
        return aiohttp.ClientSession(
            f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            raise_for_status=True,
        )

    async def until(self, condition: str, *arguments: object) -> None:
        give_up_at = time.monotonic() + PATIENCE
        while not await self.value(condition, *arguments):
            self.children.check_alive()
            if time.monotonic() > give_up_at:
                raise RunFailed(f"waited {PATIENCE} s in vain for: {condition} {arguments}")
            await asyncio.sleep(0.2)

    async def worked_off(self, sources: Sequence[str], rows: int, since: datetime) -> float:
        """Wait until history has `rows` done, and return the seconds from first claim to last."""
        runs = "FROM lapse.run WHERE source = ANY ($1) AND outcome = 'done' AND ended_at > $2"
        await self.until(f"SELECT sum(size) >= $3 {runs}", sources, since, rows)
        [(done, took)] = await self.fetch(
            f"SELECT sum(size), max(ended_at) - min(started_at) {runs}", sources, since
        )
        expect(done, rows, "recorded in history")
        return float(took.total_seconds())

    def cpu_seconds(self) -> dict[str, float]:
        pids = [(server.name, server.pid) for server in self.servers]
        pids += ((child.name.split("-")[0], child.process.pid) for child in self.children.running)
        used: Counter[str] = Counter()
        for part, pid in pids:
            used.update({part: usage.cpu_seconds(pid)})
        return dict(used)

    @asynccontextmanager
    async def metered(self) -> AsyncIterator[dict[str, float]]:
        """When the block ends, the dict has the CPU seconds that each part used during it."""
        before, used = self.cpu_seconds(), dict[str, float]()
        yield used
        used.update((part, total - before[part]) for part, total in self.cpu_seconds().items())

    async def idle_cores(self, seconds: float = 6) -> dict[str, float]:
        await asyncio.sleep(1)
        started = time.monotonic()
        async with self.metered() as used:
            await asyncio.sleep(self.lasting(seconds))
        return {part: seconds / (time.monotonic() - started) for part, seconds in used.items()}

    async def idle_cost(self, what: str, seconds: float = 6) -> list[Figure]:
        used = await self.idle_cores(seconds)
        parts = {"PostgreSQL": used["PostgreSQL"], "Lapse": used["producer"] + used["worker"]}
        return [
            Figure(f"{what}: idle {part}", 100 * cores, "% of a core")
            for part, cores in parts.items()
        ]

    def peak_memory(self, what: str) -> Figure:
        peak = max(usage.peak_megabytes(child.process.pid) for child in self.children.running)
        return Figure(f"{what}: largest process, at its peak", peak, "MB")


def expect(found: int, wanted: int, what: str) -> None:
    if found != wanted:
        raise RunFailed(f"{found:,} were {what}, where {wanted:,} should have been")


@asynccontextmanager
async def open_stage(servers: Servers, scale: float) -> AsyncIterator[Stage]:
    name = f"width_{secrets.token_hex(4)}"
    settings = Settings(
        database_url=urlsplit(servers.postgres.url)._replace(path=f"/{name}").geturl(),
        kafka_brokers=servers.environment["LAPSE_KAFKA_BROKERS"],
        namespace=name,
    )
    async with connect(servers.postgres.url) as admin:
        await admin.execute(f"CREATE DATABASE {name}")
        async with Database(settings) as db:
            await migrate(db)
            await kafka.ensure_topics(settings)
            with tempfile.TemporaryDirectory() as folder:
                stage = Stage(servers, db, Path(folder), scale)
                try:
                    yield stage
                finally:
                    stage.children.stop()
        await admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
