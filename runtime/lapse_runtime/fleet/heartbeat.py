"""The heartbeat: this instance says that it is alive, and learns the time and who else is."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

import msgspec
from asyncpg import ReadOnlySQLTransactionError

from lapse_runtime.fleet.clock import Clock
from lapse_runtime.fleet.peer import Peer
from lapse_runtime.loops import repeat, running
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Database, Session
from lapse_runtime.store import fleet
from lapse_schemas.settings import Settings

VERSION = version("lapse")
INTERVAL = 0.3
SILENCE = 1.5  # seconds without a beat after which `lapse.is_alive` says no


class Heartbeat:
    """Beats on a thread of its own, so that a handler which blocks the loop keeps its lease."""

    def __init__(self, settings: Settings, name: str, role: str, clock: Clock) -> None:
        self.me = Peer(name, role=role)
        self.peers = [self.me]
        self.catalog_revision = 0
        self.schema_version = 0
        self.duties: list[Callable[[Session], Awaitable[None]]] = []  # done on the thread too
        self.is_stuck = False  # its event loop is blocked, so the others must take its share
        self.last_beat = 0.0
        self.silences = (
            0  # how often the server has answered again after a silence or a read-only spell
        )
        self._timed_out = False
        self._unbroken_since = 0.0
        self._error = "has not answered yet"
        self._settings = settings
        self._clock = clock
        self._leaving = threading.Event()

    @property
    def workers(self) -> list[Peer]:
        """Those that are alive and have partitions."""
        return [peer for peer in self.peers if peer.partitions]

    def problem(self) -> str | None:
        return self._error if time.monotonic() - self.last_beat > 3 else None

    def connected_for(self) -> float:
        """How long we have been heard without a gap, and so how long we can vouch for others."""
        now = time.monotonic()
        return now - self._unbroken_since if now - self.last_beat < SILENCE else 0

    @asynccontextmanager
    async def beating(self) -> AsyncIterator[None]:
        thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)
        thread.start()
        try:
            while not self.last_beat:
                await asyncio.sleep(0.01)
            yield
        finally:
            self._leaving.set()
            await asyncio.to_thread(thread.join, 3)

    async def _run(self) -> None:
        async with Database(self._settings, self.me.name, size=1, must_write=True) as db:
            async with running(repeat("heartbeat", lambda: self._beat(db), INTERVAL)):
                while not self._leaving.is_set():
                    await asyncio.sleep(0.1)
            with suppress(Exception):  # the others will notice soon enough
                if not self.problem():
                    async with db.session() as session:
                        await fleet.leave(session, self.me.name)

    async def _beat(self, db: Database) -> None:
        me = self.me
        try:
            async with db.session(timeout=3) as session:
                told = (
                    msgspec.structs.replace(me, scans=False, partitions=[]) if self.is_stuck else me
                )
                revision, self.schema_version, others, now = await fleet.beat(
                    session, told, VERSION
                )
                self._clock.observe(now)
                for duty in self.duties:
                    await duty(session)
        except Exception as error:
            self._timed_out |= isinstance(error, TimeoutError | ReadOnlySQLTransactionError)
            self._error = errors.error_text(error)
            raise
        self.silences += self._timed_out
        self._timed_out = False
        self.catalog_revision = revision
        self.peers = [me, *others]
        if time.monotonic() - self.last_beat > SILENCE:
            self._unbroken_since = time.monotonic()
        self.last_beat, self._error = time.monotonic(), "does not answer"
