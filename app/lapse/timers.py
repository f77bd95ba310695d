"""Setting and cancelling timers on the caller's own connection, and so in its transaction."""

import os
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from lapse_schemas import limits
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.namespace import DEFAULT, in_namespace

TimerKey = str | int | UUID
_REFUSED = "22023"  # the SQLSTATE with which the SQL functions refuse an argument


class Connection(Protocol):
    """An asyncpg connection or pool."""

    async def fetchval(self, query: str, /, *args: Any) -> Any: ...


class Timer(NamedTuple):
    key: TimerKey
    at: datetime
    payload: Any = None


async def set_timer(
    conn: Connection,
    key: TimerKey,
    action: str,
    at: datetime,
    payload: Any = None,
    *,
    namespace: str | None = None,
) -> None:
    """Run `action` at `at`. If it already has a timer with this key, that timer is moved."""
    sql = "SELECT lapse.set_timer($1, $2, $3::timestamptz, $4::text::jsonb)"
    await _call(conn, namespace, sql, _key(key), action, _zoned(at), _payload(payload))


async def set_timers(
    conn: Connection, timers: Iterable[Timer], action: str, *, namespace: str | None = None
) -> None:
    """Set many timers in one statement. Of a repeated key, the last counts."""
    given = [Timer(*timer) for timer in timers]
    await _call(
        conn,
        namespace,
        "SELECT lapse.set_timers($1, $2, $3::timestamptz[], $4::text[]::jsonb[])",
        [_key(timer.key) for timer in given],
        action,
        [_zoned(timer.at) for timer in given],
        [_payload(timer.payload) for timer in given],
    )


async def cancel_timer(
    conn: Connection, key: TimerKey, action: str, *, namespace: str | None = None
) -> bool:
    """False if there is no such timer, or if it was already claimed."""
    return bool(await cancel_timers(conn, [key], action, namespace=namespace))


async def cancel_timers(
    conn: Connection, keys: Iterable[TimerKey], action: str, *, namespace: str | None = None
) -> int:
    """Cancel many timers in one statement, and return how many there were."""
    if isinstance(keys, str):
        raise _invalid("keys", "must be a list of keys. For one key, use cancel_timer.")
    sql = "SELECT lapse.cancel_timers($1, $2)"
    cancelled: int = await _call(conn, namespace, sql, list(map(_key, keys)), action)
    return cancelled


async def _call(conn: Connection, namespace: str | None, sql: str, *arguments: object) -> Any:
    namespace = namespace or os.environ.get("LAPSE_NAMESPACE") or DEFAULT
    try:
        return await conn.fetchval(in_namespace(sql, namespace), *arguments)
    except Exception as error:
        if getattr(error, "sqlstate", None) != _REFUSED:
            raise
        hint = getattr(error, "hint", None)
        raise _invalid("", f"{error.args[0]} {hint or ''}".strip()) from error


def _key(key: TimerKey) -> str:
    text = str(key)
    if not isinstance(key, TimerKey) or "\0" in text:
        raise _invalid("key", "must be text without NUL characters, an integer or a UUID.")
    return text


def _zoned(at: datetime) -> datetime:
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise _invalid("at", "must be a datetime with a time zone, such as datetime.now(UTC).")
    return at


def _payload(payload: Any) -> str | None:
    try:
        return None if payload is None else limits.encode_payload(payload, decimals_as_text=True)
    except ValueError as error:
        raise _invalid("payload", str(error)) from None


def _invalid(field: str, message: str) -> Invalid:
    return Invalid(Mistake("", field, message))
