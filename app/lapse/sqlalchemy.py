"""Remote actions whose SQLAlchemy writes commit exactly once, on a plain or an async engine."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Engine, Transaction
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
lazy from sqlalchemy.ext.asyncio import AsyncSession

from lapse.service import jobs
from lapse.service.jobs import Handler, refuse_unfinished, url_for
from lapse.timers import cancel_timer, cancel_timers, set_timer, set_timers
from lapse_schemas.firing import Firing, GiveUp
lazy from lapse_worker.handlers.threads import in_thread

__all__ = ["Jobs", "cancel_timer", "cancel_timers", "set_timer", "set_timers"]


class Jobs(jobs.Jobs):
    """Handlers take `(firing, session)`. They are `async def` if the engine is an AsyncEngine.

    `sessions` is your sessionmaker, if its options matter. Its own `bind` is not used.
    """

    parameters = ("firing", "session")

    def __init__(
        self,
        engine: Any,
        sessions: Callable[..., Any] | None = None,
        *,
        namespace: str | None = None,
    ) -> None:
        super().__init__(namespace)
        self.is_async = hasattr(engine, "sync_engine")
        if not (self.is_async or isinstance(engine, Engine)) or engine.name != "postgresql":
            raise TypeError("Jobs takes an Engine or an AsyncEngine for PostgreSQL.")
        if self.is_async:
            sessions = sessions or AsyncSession
        self.engine = engine
        self._sessions = sessions or Session

    def database_url(self) -> str:
        url = self.engine.url
        options = {"host": url.host, "port": url.port, "user": url.username}
        options |= {"password": url.password, "sslmode": url.query.get("ssl"), **url.query}
        return url_for(url.database or "", options)

    async def attempt(self, handler: Handler, firing: Firing, token: str) -> None:
        if self.is_async:
            await self._attempt_async(handler, firing, token)
        else:
            await in_thread(self._attempt, handler, firing, token)

    def _attempt(self, handler: Handler, firing: Firing, token: str) -> None:
        with self.engine.connect() as connection:
            ours = _begin(connection, handler)
            with self._session(connection) as session:
                refuse_unfinished(handler.function(firing, session))
                _check_is_open(ours)
                session.commit()
            self._commit(connection, handler, token)

    async def _attempt_async(self, handler: Handler, firing: Firing, token: str) -> None:
        async with self.engine.connect() as connection:
            ours = await connection.run_sync(_begin, handler)
            async with self._session(connection) as session:
                await handler.function(firing, session)
                _check_is_open(ours)
                await session.commit()
            await connection.run_sync(self._commit, handler, token)

    def _session(self, connection: Any) -> Any:
        """Inside our transaction, the handler's own `commit()` only releases a savepoint."""
        return self._sessions(bind=connection, binds={}, join_transaction_mode="create_savepoint")

    def _commit(self, connection: Connection, handler: Handler, token: str) -> None:
        if not handler.transactional:  # it may have been idle for hours
            _replace_if_dead(connection)
        self.finish(connection, token)
        connection.commit()


def _begin(connection: Connection, handler: Handler) -> Transaction | None:
    _replace_if_dead(connection)
    if not handler.transactional:
        connection.rollback()
    return connection.get_transaction()


def _replace_if_dead(connection: Connection) -> None:
    """A pool notices a dead connection only when a query fails, which would fail the attempt."""
    try:
        connection.exec_driver_sql("SELECT 1")
    except DBAPIError as error:
        if not error.connection_invalidated:
            raise
        connection.rollback()  # its next use takes a new one
        connection.exec_driver_sql("SELECT 1")


def _check_is_open(ours: Transaction | None) -> None:
    if ours and not ours.is_active:
        raise GiveUp(
            "The handler ended the transaction of `session.connection()`, so its work may have "
            "committed. Use `session.commit()`, which is safe, or transactional=False."
        )
