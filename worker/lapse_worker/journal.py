"""What stands in for a savepoint after each firing, in a crowd of quick ones.

A savepoint costs a round trip, and a transaction can afford only so many. But a handler that has
only written has learnt nothing except how many rows it touched. If a neighbour's failure undoes its
statements, sending them again with the same counts leaves what the handler would have left.
"""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, cast
from uuid import UUID

from asyncpg.connection import _ConnectionProxy

from lapse_runtime.postgres.pool import Connection, Session
from lapse_runtime.store.claims import Claim
from lapse_worker.sources import Source

_WRITES = "UPDATE", "INSERT", "DELETE", "MERGE"
_IMMUTABLE = frozenset(
    {str, int, float, bool, bytes, type(None), Decimal, UUID, date, datetime, time, timedelta}
)

Write = tuple[str, tuple[object, ...], str]  # the query, its arguments and its status


class Diverged(Exception):
    """A statement touched another number of rows than its handler was told."""


class Journal:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = _Recorder(session.connection)
        self._firings: list[tuple[Claim, list[Write]]] = []
        self.handlers_session = Session(cast(Connection, self._recorder), session.namespace)

    def keep(self, claim: Claim) -> bool:
        """Note what the firing has just done, if all of it can be done again."""
        recorder = self._recorder
        if recorder.unrecorded:
            return False
        self._firings.append((claim, recorder.writes))
        recorder.writes = []
        return True

    async def replay(self, source: Source) -> None:
        for claim, writes in self._firings:
            await source.apply(self._session, [claim])
            for query, arguments, status in writes:
                if await self._session.connection.execute(query, *arguments) != status:
                    raise Diverged


class _Recorder(_ConnectionProxy):
    """The handler's `db`. Its base makes it an `asyncpg.Connection` to `isinstance`."""

    def __init__(self, connection: Connection) -> None:
        self.writes: list[Write] = []
        self.unrecorded = 0
        self._connection = connection

    async def execute(self, query: str, *arguments: object, timeout: float | None = None) -> str:
        self.unrecorded += 1  # and stays so if the statement fails, or is left running
        status = await self._connection.execute(query, *arguments, timeout=timeout)
        is_one_write = status.startswith(_WRITES) and (arguments or ";" not in query)
        if is_one_write and _IMMUTABLE.issuperset(map(type, arguments)):
            self.writes.append((query, arguments, status))
            self.unrecorded -= 1
        return status

    def __getattr__(self, name: str) -> Any:
        self.unrecorded += 1
        return getattr(self._connection, name)
