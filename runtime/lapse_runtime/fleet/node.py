"""What every role in a process shares: the database, the clock, the catalog and the heartbeat."""

import asyncio
import hashlib
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from lapse_runtime import metrics
from lapse_runtime.fleet.broken_definitions import DefinitionReports
from lapse_runtime.fleet.clock import Clock
from lapse_runtime.fleet.heartbeat import VERSION, Heartbeat
from lapse_runtime.fleet.peer import Peer
from lapse_runtime.logs import Throttle, log
from lapse_runtime.loops import ignore_abandoned_requests, repeat, running
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.migrate import SchemaTooNew, require_schema
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.catalog import Catalog
from lapse_schemas import migrations
from lapse_schemas.errors import Unavailable
from lapse_schemas.hints import SourceId
from lapse_schemas.settings import Settings


class Node:
    def __init__(self, settings: Settings, role: str) -> None:
        # At most 63 bytes, to fit application_name. The suffix tells restarts of a container apart.
        host = socket.gethostname().split(".")[0].encode("ascii", "ignore").decode()[-32:]
        self.name = f"{role}-{host}-{os.getpid()}-{secrets.token_hex(2)}"
        self.settings = settings
        self.db = Database(settings, self.name, must_write=True)
        self.clock = Clock()
        self.catalog = Catalog(settings.namespace)
        self.heartbeat = Heartbeat(settings, self.name, role, self.clock)
        self.broken = DefinitionReports(self.db, self.name, "broken")
        self.slow = DefinitionReports(self.db, self.name, "slow")
        self.stopping = asyncio.Event()
        # What must hold for /readyz: each returns its problem, if it has one.
        self.checks: dict[str, Callable[[], str | None]] = {
            "postgresql": lambda: self._waiting_for or self.heartbeat.problem(),
            "running": lambda: "is shutting down" if self.stopping.is_set() else None,
        }
        # Why it works in a lesser way, if it does. That leaves it ready.
        self.degradation: Callable[[], str | None] = lambda: None
        self._waiting_for: str | None = None
        self._followed = 0
        self._silences = 0
        self._reloading = asyncio.Lock()
        metrics.BUILD.labels(VERSION, role).set(1)

    def problems(self) -> dict[str, str]:
        return {name: problem for name, check in self.checks.items() if (problem := check())}

    def owns(self, duty: object, *, needs_kafka: bool = False) -> bool:
        """Whether this producer is the one, of those alive, to do `duty`.

        Two may briefly both think so. That costs duplicate work, never correctness.
        """

        def rank(name: str) -> bytes:
            return hashlib.blake2b(f"{name} {duty}".encode(), digest_size=8).digest()

        producers = [
            peer
            for peer in self.heartbeat.peers
            if peer.scans and (peer.has_kafka or not needs_kafka)
        ]
        if isinstance(duty, SourceId):
            producers = [each for each in producers if self.workers_for(duty, each)] or producers
        return max((each.name for each in producers), key=rank, default=None) == self.name

    def workers_for(self, source: SourceId, producer: Peer) -> list[Peer]:
        """The live workers that can act on a source, of those that a producer reaches."""
        peers = self.heartbeat.peers if source in self.catalog.sources else []
        reached = filter(producer.reaches, peers)
        return [worker for worker in reached if worker.can_serve(source, self.catalog)]

    async def reload_catalog(self) -> None:
        async with self._reloading, self.db.session() as session:
            catalog = await Catalog.load(session)
            if catalog.revision != self.catalog.revision:
                self.catalog = catalog

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        """Wait for the database and its schema, then be part of the fleet."""
        ignore_abandoned_requests()
        async with self.db:
            await self._wait_for_database()
            async with (
                self.heartbeat.beating(),
                running(
                    repeat("catalog", self._follow_catalog, 0.05),
                    repeat("reconnecting", self._get_over_silence, 0.1),
                    repeat("broken definitions", self.broken.store, 1),
                    repeat("slow definitions", self.slow.store, 1),
                    self._watch_schema(),
                ),
            ):
                yield

    async def _wait_for_database(self) -> None:
        throttle = Throttle(10)
        while True:
            try:
                await require_schema(self.db)
                await self.reload_catalog()
            except Exception as error:
                if not (errors.is_outage(error) or isinstance(error, Unavailable)):
                    raise
                self._waiting_for = errors.error_text(error)
                if throttle.allows(self._waiting_for):
                    log.warning("waiting for PostgreSQL", error=self._waiting_for)
                await asyncio.sleep(0.5)
            else:
                self._waiting_for = None
                return

    async def _follow_catalog(self) -> None:
        for ref, error in self.catalog.unreadable.items():
            self.broken.report(ref, "reading", error)
        # Lower too: the database may have been restored from a backup.
        if self._followed != self.heartbeat.catalog_revision:
            revision = self.heartbeat.catalog_revision
            await self.reload_catalog()
            self._followed = revision

    async def _get_over_silence(self) -> None:
        if self._silences != (silences := self.heartbeat.silences):
            ended = await self.db.start_afresh(self.clock.now())
            log.warning("reconnected after a silence from PostgreSQL", transactions_ended=ended)
            self._silences = silences

    async def _watch_schema(self) -> None:
        while self.heartbeat.schema_version <= migrations.VERSION:
            await asyncio.sleep(1)
        raise SchemaTooNew(self.heartbeat.schema_version)
