"""Connections to PostgreSQL. Nothing waits for ever, and no setting outlives its transaction."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from statistics import fmean
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import asyncpg

from lapse_runtime.postgres.admission import Admission
from lapse_runtime.postgres.connecting import connect
from lapse_runtime.postgres.pooler import keeps_prepared_statements
from lapse_schemas.namespace import in_namespace
from lapse_schemas.settings import Settings

if TYPE_CHECKING:
    Connection = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.Connection

TIMEOUT = 10.0
# Seconds for which a caller waits for an open connection before it may open one. That is about 50
# round trips, the cost of a new one. But a distant server needs many connections at once, and
# longer pauses would leave deadlines seconds late while the pool grows.
LEAST_ADMISSION_PAUSE = 0.01
LONGEST_ADMISSION_PAUSE = 0.12
_IS_READ_ONLY = "SELECT WHERE current_setting('transaction_read_only')::boolean"


def local_settings(**values: object) -> str:
    """SET LOCAL, which also passes through a pooler in transaction mode."""
    return "".join(f"SET LOCAL {name} = {value};" for name, value in values.items())


# Hot statements are prepared once and look rows up by index. Without this, a plan made while a
# table was empty would go on reading all of it after a million rows have arrived.
INDEXED_PLANS = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
}
# Lapse yields in a lock conflict, and fails loudly where row security would hide rows.
LOCK_WAIT = 0.1
GOOD_GUEST = local_settings(lock_timeout=int(1000 * LOCK_WAIT), row_security="off")


class Session:
    """A connection that runs Lapse's own SQL in its namespace.

    SQL that holds a user's text goes to `connection` instead, untouched.
    """

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.connection = connection
        self.namespace = namespace

    def storable(self, text: str) -> str:
        """Text that is sure to fit the database's encoding, with escapes if need be."""
        is_unicode = self.connection.get_settings().server_encoding == "UTF8"
        return text if is_unicode else text.encode("ascii", "backslashreplace").decode()

    async def fetch(self, sql: str, *arguments: object) -> list[asyncpg.Record]:
        return await self.connection.fetch(in_namespace(sql, self.namespace), *arguments)

    async def fetchrow(self, sql: str, *arguments: object) -> asyncpg.Record | None:
        return await self.connection.fetchrow(in_namespace(sql, self.namespace), *arguments)

    async def fetchval(self, sql: str, *arguments: object) -> Any:
        return await self.connection.fetchval(in_namespace(sql, self.namespace), *arguments)

    async def execute(self, sql: str, *arguments: object) -> int:
        """Run `sql` and return how many rows it touched."""
        status = await self.connection.execute(in_namespace(sql, self.namespace), *arguments)
        return row_count(status)

    async def executemany(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        await self.connection.executemany(in_namespace(sql, self.namespace), rows)


def row_count(status: str) -> int:
    last_word = status.rpartition(" ")[2]
    return int(last_word) if last_word.isdigit() else 0


class Database:
    """A pool that connects on demand, so it can be made before the server is up."""

    def __init__(
        self,
        settings: Settings,
        name: str = "lapse",
        size: int | None = None,
        *,
        must_write: bool = False,
    ) -> None:
        """With `must_write`, no connection is kept to a standby or a read-only server."""
        self.settings = settings
        self.namespace = settings.namespace
        self.size = size or settings.database_connections - 1  # one is the heartbeat's
        self.name = name
        self._must_write = must_write
        self._has_spare = False
        self._spare = asyncio.Lock()
        self._connections: WeakSet[asyncpg.Connection[asyncpg.Record]] = WeakSet()
        self._round_trips = deque([0.0], maxlen=15)

    @property
    def round_trip(self) -> float:
        """Seconds that the server has lately taken to answer: long if it is far away, or busy."""
        return fmean(sorted(self._round_trips)[:-2] or [0.0])  # not for one or two hiccups

    @property
    def quickest_round_trip(self) -> float:
        """How far away the server is, whatever the queues before it."""
        return min(self._round_trips)

    async def __aenter__(self) -> Database:
        self._pool = await asyncpg.create_pool(
            min_size=0,
            max_size=self.size,
            max_queries=10_000_000,
            max_inactive_connection_lifetime=60,
            connect=self._connect,
            reset=_keep_as_is,
        )
        self._admission = Admission(
            lambda: self._pool.get_size() - self._has_spare,
            self.size,
            lambda: min(max(LEAST_ADMISSION_PAUSE, 50 * self.round_trip), LONGEST_ADMISSION_PAUSE),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await asyncio.wait_for(self._pool.close(), 2)
        except TimeoutError:
            self._pool.terminate()

    async def _connect(self, *_: object, **__: object) -> asyncpg.Connection[asyncpg.Record]:
        connection = await connect(self.settings, self.name, cached_statements=2_000)
        try:
            if self._must_write and await connection.execute(_IS_READ_ONLY) != "SELECT 0":
                raise ConnectionError("The server is read-only. It may be a standby.")
            if not await keeps_prepared_statements(connection):
                await connection.close()
                connection = await connect(self.settings, self.name, cached_statements=0)
        except BaseException:
            connection.terminate()
            raise
        self._connections.add(connection)
        return connection

    async def start_afresh(self, now: datetime) -> int:
        """Close both ends of every connection, and return how many transactions that ended.

        When a link goes silent, as in a failover, neither end hears of it. Each pooled connection
        would cost a time-out, and the server would keep our locks until TCP gives up.
        """
        for connection in list(self._connections):
            connection.terminate()
        ended: int = await self.fetchval(
            """
            SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
            WHERE application_name = $1 AND usename = current_user AND xact_start < $2
              AND pid <> pg_backend_pid()""",
            self.name,
            now,
        )
        return ended

    @asynccontextmanager
    async def session(self, timeout: float | None = TIMEOUT) -> AsyncIterator[Session]:
        async with asyncio.timeout(timeout), self._admission, self._pool.acquire() as connection:
            try:
                yield Session(connection, self.namespace)
            except asyncio.CancelledError:
                await _abandon(connection, lambda: connection.execute("SELECT"))
                raise
            except asyncpg.ReadOnlySQLTransactionError:
                connection.terminate()  # the next one may reach the primary
                raise

    @asynccontextmanager
    async def transaction(self, timeout: float | None = TIMEOUT) -> AsyncIterator[Session]:
        async with asyncio.timeout(timeout), self._admission, self._pool.acquire() as connection:
            transaction = connection.transaction(isolation="read_committed")
            try:
                asked = time.monotonic()
                await transaction.start()
                self._round_trips.append(time.monotonic() - asked)
                yield Session(connection, self.namespace)
                await transaction.commit()
            except asyncpg.ReadOnlySQLTransactionError:
                connection.terminate()
                raise
            except BaseException:
                await _abandon(connection, transaction.rollback)
                raise

    async def fetch(self, sql: str, *arguments: object) -> list[asyncpg.Record]:
        async with self.session() as session:
            return await session.fetch(sql, *arguments)

    async def fetchrow(self, sql: str, *arguments: object) -> asyncpg.Record | None:
        return next(iter(await self.fetch(sql, *arguments)), None)

    async def fetchval(self, sql: str, *arguments: object) -> Any:
        row = await self.fetchrow(sql, *arguments)
        return row[0] if row else None

    async def execute_beside(self, sql: str, *arguments: object) -> None:
        """For a caller that holds a connection already, and so must not queue for another.

        From the first call on, one open connection is left spare for these.
        """
        self._has_spare = True
        async with asyncio.timeout(TIMEOUT), self._spare, self._pool.acquire() as connection:
            try:
                await Session(connection, self.namespace).execute(sql, *arguments)
            except asyncio.CancelledError:
                await _abandon(connection, lambda: connection.execute("SELECT"))
                raise

    async def execute(self, sql: str, *arguments: object) -> int:
        async with self.session() as session:
            return await session.execute(sql, *arguments)


async def _keep_as_is(_: object) -> None:
    """There is nothing to reset, and asyncpg's own reset would cost a round trip."""


async def _abandon(connection: Connection, tidy: Callable[[], Awaitable[object]]) -> None:
    """Leave a connection usable, or else closed: on a silent link, releasing it would hang."""
    try:
        await asyncio.wait_for(tidy(), 1)
    except Exception:
        with suppress(asyncpg.InterfaceError):  # it has closed, and left the pool, by itself
            connection.terminate()
