"""Lending a claim's connection to users' code and SQL, and undoing what they did to it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NoReturn

import asyncpg
from asyncpg.connection import _ConnectionProxy

from lapse_runtime.postgres.pool import Connection, Session, local_settings
from lapse_schemas import sql_text
from lapse_schemas.firing import GiveUp
from lapse_worker.transactional.session_changes import Change, Functions, changes_of

CHECK_DEFERRED = "SET CONSTRAINTS ALL IMMEDIATE;"
# A firing's own timeout is for its own statements. PostgreSQL's COMMIT, which runs deferred work
# elsewhere, is not subject to it either.
_LIFT_TIMEOUT = local_settings(statement_timeout="DEFAULT")
# The role comes first, since another may lack the right to do the rest. A pooler has set the last
# two settings with SET, so RESET would lose them.
_RESET = """
SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; CLOSE ALL; UNLISTEN *; DISCARD TEMP;
DISCARD SEQUENCES; SELECT pg_catalog.pg_advisory_unlock_all();
SET client_encoding = 'UTF8'; SET application_name = {};
"""
# Each method that changes the driver's side of a connection, and the one that undoes it.
_UNDONE_BY = {
    "set_type_codec": "reset_type_codec",
    "set_builtin_type_codec": "reset_type_codec",
    "add_listener": "remove_listener",
    "add_log_listener": "remove_log_listener",
    "add_termination_listener": "remove_termination_listener",
    "add_query_logger": "remove_query_logger",
}
_CODEC_OPTIONS = {"encoder", "decoder", "format", "codec_name"}


@lru_cache
def reset_statements(application_name: str) -> str:
    return _RESET.format(sql_text.quote_text(application_name))


class CannotShare(Exception):
    """A firing changes the session in a way that only its transaction's end undoes."""


class Guest:
    """A transaction's connection, for as long as firings use it."""

    def __init__(self, session: Session, name: str, functions: Functions, settings: str) -> None:
        """`name` is the connection's application name. Every firing starts with `settings`."""
        self.session = session
        self.changes = Change.NONE  # since the last reset
        self.savepoints = 0  # that handlers have made
        self._functions = functions
        self._reset = reset_statements(name)
        self._settings = settings
        self._undoing: list[Callable[[], Any]] = []

    @property
    def is_changed(self) -> bool:
        return self.changes != 0 or bool(self._undoing)

    @property
    def is_spoilt(self) -> bool:
        """Whether no other firing may follow in this transaction."""
        return Change.LASTING in self.changes

    def note(self, sql: str) -> Change:
        """Say that a user's statement is about to run."""
        if (change := changes_of(sql, self._functions)) != 0:  # quicker than an enum's own test
            self.changes |= change
        return change

    def change_driver(self, method: str, *arguments: object, **options: object) -> Any:
        """Call a method such as `set_type_codec`, and once it has worked, note how to undo it."""
        connection = self.session.connection
        kept = {name: value for name, value in options.items() if name not in _CODEC_OPTIONS}
        undo = partial(getattr(connection, _UNDONE_BY[method]), *arguments, **kept)
        changing = getattr(connection, method)(*arguments, **options)

        async def change() -> None:
            await changing
            self._undoing.append(undo)

        return change() if inspect.isawaitable(changing) else self._undoing.append(undo)

    async def enter(self, after: str = "") -> None:
        await self.session.connection.execute(self._settings + after)

    async def restore(self, before: str = "", after: str = "") -> None:
        """Undo what a firing has changed. `before` and `after` share the round trip."""
        await self._undo(before, self._reset + self._settings if self.changes else "", after)

    async def leave(self, after: str) -> None:
        """Run what users' work has deferred, and reset the session for Lapse's statements."""
        await self._undo(CHECK_DEFERRED, self._reset, after)

    def reset_in_pipeline(self) -> str:
        """What must follow each firing of a pipeline that runs the statements noted so far."""
        if self.changes & ~Change.RESETTABLE:
            raise CannotShare
        return self._reset + self._settings if self.changes else ""

    def abandon(self) -> None:
        """A rollback does not undo every change, so such a connection is not used again."""
        if self.is_changed:
            with suppress(asyncpg.InterfaceError):  # it has closed by itself
                self.session.connection.terminate()

    async def _undo(self, before: str, reset: str, after: str) -> None:
        connection = self.session.connection
        while self._undoing:
            if inspect.isawaitable(undone := self._undoing[-1]()):
                await undone
            self._undoing.pop()
        if self.changes:
            before = _LIFT_TIMEOUT + before
            if Change.PREPARED in self.changes:
                await connection.reload_schema_state()
                reset += "DEALLOCATE ALL;"
        if statements := before + reset + after:
            await connection.execute(statements)
        if self.changes:
            self.changes &= Change.LASTING


class LentConnection(_ConnectionProxy):
    """One firing's `db`. Its base makes it an `asyncpg.Connection` to `isinstance`."""

    __slots__ = "_guest", "_refusal"

    def __init__(self, guest: Guest) -> None:
        self._guest: Guest | None = guest
        self._refusal: Exception | None = None

    def take_back(self) -> None:
        """A refusal fails the firing even if the handler has caught it."""
        self._guest = None
        if self._refusal:
            raise self._refusal

    async def execute(self, query: str, *arguments: Any, **options: Any) -> Any:
        return await self._for(query).execute(query, *arguments, **options)

    async def executemany(self, command: str, *arguments: Any, **options: Any) -> Any:
        return await self._for(command).executemany(command, *arguments, **options)

    async def fetch(self, query: str, *arguments: Any, **options: Any) -> Any:
        return await self._for(query).fetch(query, *arguments, **options)

    async def fetchrow(self, query: str, *arguments: Any, **options: Any) -> Any:
        return await self._for(query).fetchrow(query, *arguments, **options)

    async def fetchval(self, query: str, *arguments: Any, **options: Any) -> Any:
        return await self._for(query).fetchval(query, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        guest = self._lender()
        found = getattr(guest.session.connection, name)
        if not callable(found):
            return found

        def call(*arguments: Any, **options: Any) -> Any:
            self._lender()
            if name in {"close", "terminate", "reset"}:
                self._refuse(RuntimeError(f"A handler must not {name} `db`. Return to commit."))
            elif name in {"prepare", "cursor", "fetchmany", "copy_from_query"}:
                self._for(arguments[0] if arguments else options.get("query", ""))
                if options.get("name"):
                    guest.changes |= Change.PREPARED
            elif name.startswith("copy_"):
                guest.note("")  # it may run triggers
            elif name == "transaction":
                guest.savepoints += 1
            elif name in _UNDONE_BY:
                return guest.change_driver(name, *arguments, **options)
            return found(*arguments, **options)

        return call

    def _lender(self) -> Guest:
        if not self._guest:
            raise RuntimeError("`db` was used after its handler had returned.")
        return self._guest

    def _for(self, query: str) -> Connection:
        guest = self._lender()
        if (change := guest.note(query)) != 0 and Change.ENDING in change:
            cure = "Return to commit, and raise to roll back."
            self._refuse(GiveUp(f"The handler ran COMMIT or ROLLBACK. {cure}"))
        return guest.session.connection

    def _refuse(self, error: Exception) -> NoReturn:
        self._refusal = error
        raise error
