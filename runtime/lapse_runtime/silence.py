"""Getting over a link that has gone silent, as after a failover or when a firewall forgets us.

Neither end hears of it. Each pooled connection would cost a time-out when it is next used, and the
server would keep the locks of our open transactions until TCP gives up, which can take hours.
"""

from datetime import datetime
from weakref import WeakSet

import asyncpg

from lapse_runtime.database import Database
from lapse_runtime.logs import log

_END_TRANSACTIONS = """
SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
WHERE application_name = $1 AND usename = current_user AND xact_start < $2
  AND pid <> pg_backend_pid()
"""


class RenewableDatabase(Database):
    async def __aenter__(self) -> Database:
        self._connections: WeakSet[asyncpg.Connection[asyncpg.Record]] = WeakSet()
        return await super().__aenter__()

    async def _connect(self, *_: object, **__: object) -> "asyncpg.Connection[asyncpg.Record]":
        connection = await super()._connect()
        self._connections.add(connection)
        return connection

    async def start_afresh(self, now: datetime) -> None:
        """Close both ends of every connection. What was under way is rolled back, and redone."""
        for connection in list(self._connections):
            connection.terminate()
        ended = await self.fetchval(_END_TRANSACTIONS, self._name, now)
        log.warning("reconnected after a silence from PostgreSQL", transactions_ended=ended)
