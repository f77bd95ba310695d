"""Setting and cancelling timers on the caller's own connection, and so in its transaction.

Await these functions if the connection is async. With any other, they return once they are done.
"""

from collections.abc import Coroutine, Iterable
from datetime import datetime
from typing import Any, NamedTuple, overload
from uuid import UUID

from lapse.drivers import AsyncConnection, SyncConnection, call
from lapse_runtime.tracing import current_traceparent
from lapse_schemas import limits
from lapse_schemas.errors import Invalid, Mistake

TimerKey = str | int | UUID

_SET = "lapse.set_timer($1::text, $2::text, $3::timestamptz, $4::text::jsonb)"
_SET_MANY = "lapse.set_timers($1::text[], $2::text, $3::timestamptz[], $4::text[]::jsonb[])"
_CANCEL = "SELECT lapse.cancel_timers($1::text[], $2::text)"


class Timer(NamedTuple):
    key: TimerKey
    at: datetime
    payload: Any = None


@overload
def set_timer(
    conn: AsyncConnection,
    key: TimerKey,
    action: str,
    at: datetime,
    payload: Any = ...,
    *,
    namespace: str | None = ...,
) -> Coroutine[Any, Any, None]: ...
@overload
def set_timer(
    conn: SyncConnection,
    key: TimerKey,
    action: str,
    at: datetime,
    payload: Any = ...,
    *,
    namespace: str | None = ...,
) -> None: ...
def set_timer(
    conn: Any,
    key: TimerKey,
    action: str,
    at: datetime,
    payload: Any = None,
    *,
    namespace: str | None = None,
) -> Any:
    """Run `action` at `at`. If it already has a timer with this key, that timer is moved."""
    arguments = _key(key), action, _zoned(at), _payload(payload)
    return _set(conn, namespace, _SET, "ARRAY[$1::text]", *arguments)


@overload
def set_timers(
    conn: AsyncConnection, timers: Iterable[Timer], action: str, *, namespace: str | None = ...
) -> Coroutine[Any, Any, None]: ...
@overload
def set_timers(
    conn: SyncConnection, timers: Iterable[Timer], action: str, *, namespace: str | None = ...
) -> None: ...
def set_timers(
    conn: Any, timers: Iterable[Timer], action: str, *, namespace: str | None = None
) -> Any:
    """Set many timers in one statement. Of a repeated key, the last counts."""
    given = [Timer(*timer) for timer in timers]
    keys = [_key(timer.key) for timer in given]
    ats = [_zoned(timer.at) for timer in given]
    payloads = [_payload(timer.payload) for timer in given]
    return _set(conn, namespace, _SET_MANY, "$1::text[]", keys, action, ats, payloads)


@overload
def cancel_timer(
    conn: AsyncConnection, key: TimerKey, action: str, *, namespace: str | None = ...
) -> Coroutine[Any, Any, bool]: ...
@overload
def cancel_timer(
    conn: SyncConnection, key: TimerKey, action: str, *, namespace: str | None = ...
) -> bool: ...
def cancel_timer(conn: Any, key: TimerKey, action: str, *, namespace: str | None = None) -> Any:
    """False if there is no such timer, or if it was already claimed."""
    return call(conn, namespace, _CANCEL, [_key(key)], action, then=bool)


@overload
def cancel_timers(
    conn: AsyncConnection, keys: Iterable[TimerKey], action: str, *, namespace: str | None = ...
) -> Coroutine[Any, Any, int]: ...
@overload
def cancel_timers(
    conn: SyncConnection, keys: Iterable[TimerKey], action: str, *, namespace: str | None = ...
) -> int: ...
def cancel_timers(
    conn: Any, keys: Iterable[TimerKey], action: str, *, namespace: str | None = None
) -> Any:
    """Cancel many timers in one statement, and return how many there were."""
    if isinstance(keys, str):
        raise _invalid("keys", "must be a list of keys. For one key, use cancel_timer.")
    return call(conn, namespace, _CANCEL, list(map(_key, keys)), action)


def _set(conn: Any, namespace: str | None, setting: str, keys: str, *arguments: object) -> Any:
    """Inside a span, the same statement links the timers to it. `keys` is their keys, in SQL."""
    sql = f"SELECT {setting}"
    if traceparent := current_traceparent():
        sql = f"SELECT lapse.trace_timers({keys}, $2::text, $5::text) FROM {setting}"
        arguments = *arguments, traceparent
    return call(conn, namespace, sql, *arguments, then=lambda _: None)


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
