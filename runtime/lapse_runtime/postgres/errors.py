"""What a database error suggests about whose fault it is, and its text for people."""

import asyncpg

from lapse_schemas import limits

_CONTENTION = (
    asyncpg.LockNotAvailableError,
    asyncpg.DeadlockDetectedError,
    asyncpg.SerializationError,
    asyncpg.InvalidCachedStatementError,  # a table was altered; the next try prepares afresh
)
# SQLSTATE classes: connection, read-only server, timed-out session, login, no such database,
# resources, shutdown, system error.
_OUTAGE_STATES = ("08", "25006", "25P03", "28", "3D", "53", "57P", "58")
# Unsupported feature, no such schema, and syntax, names, types or privileges.
_DEFINITION_STATES = ("0A", "3F", "42")


def is_contention(error: BaseException) -> bool:
    """Someone else holds a lock. Trying again later uses up no attempt."""
    return isinstance(error, _CONTENTION)


def is_outage(error: BaseException) -> bool:
    """The server is out of reach or out of order, whatever we ask of it."""
    lost = OSError | asyncpg.InterfaceError | asyncpg.InternalClientError
    return isinstance(error, lost) or _state(error).startswith(_OUTAGE_STATES)


def is_definition_fault(error: BaseException) -> bool:
    """The statement itself looks wrong. Only other firings' success can show that it is not."""
    if is_contention(error) or getattr(error, "server_source_function", "") == "exec_stmt_raise":
        return False  # a trigger that RAISEs, with whatever code, has judged this row
    # A data error with a position is about a literal that its column no longer takes.
    is_bad_literal = _state(error).startswith("22") and getattr(error, "position", None)
    return bool(is_bad_literal) or _state(error).startswith(_DEFINITION_STATES)


def _state(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""


def error_text(error: BaseException) -> str:
    """An error as it is logged and stored. PostgreSQL's DETAIL is left out: it quotes rows."""
    if isinstance(error, asyncpg.PostgresError) and error.args:
        hint = getattr(error, "hint", None)
        text = f"{error.args[0]}. {hint}" if hint else str(error.args[0])
    else:
        try:
            label = f"{type(error).__name__}: "  # which aiokafka's errors have already
            text = (label + str(error).removeprefix(label)).removesuffix(": ")
        except Exception:  # a user's exception whose __str__ is faulty
            text = type(error).__name__
    storable = text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
    return storable[: limits.ERROR_LENGTH]
