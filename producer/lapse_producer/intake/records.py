"""Opening a record: bare JSON, a CloudEvent in either mode, or Debezium's envelope."""

import codecs
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from lapse_schemas.expressions import decode
from lapse_schemas.messages import Reason

RECORD_BYTES = 2 * 2**20


class Record(Protocol):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


class Refused(Exception):
    """The record goes to the dead-letter topic."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class _Structured(msgspec.Struct):
    data: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    data_base64: bytes = b""


class CloudEvent(NamedTuple):
    attributes: dict[str, Any]
    data: bytes

    @property
    def identity(self) -> object:
        id = self.attributes.get("id")
        return None if id is None else (self.attributes.get("source"), id)


def content(record: Record) -> bytes:
    value = record.value or b""
    if len(value) > RECORD_BYTES:
        raise Refused("too_large", f"It is {len(value):,} bytes; the limit is {RECORD_BYTES:,}.")
    return value.removeprefix(codecs.BOM_UTF8)


def as_binary_event(record: Record, value: bytes) -> CloudEvent | None:
    attributes = {
        name[3:].lower(): text.decode()
        for name, text in record.headers
        if text and name[:3].lower() == "ce_"
    }
    return CloudEvent(attributes, value) if "specversion" in attributes else None


def as_structured_event(value: bytes, decoded: object) -> CloudEvent | None:
    """Told by its content: publishers often leave out the `content-type` header."""
    if not (isinstance(decoded, dict) and "specversion" in decoded):
        return None
    event = msgspec.json.decode(value, type=_Structured)
    attributes = {name: decoded[name] for name in decoded.keys() - {"data", "data_base64"}}
    return CloudEvent(attributes, event.data_base64 or bytes(event.data))


def open_event(record: Record) -> tuple[Any, object]:
    """What expressions see (None for a tombstone), and the event's identity if it has one.

    A wrapper's contents are laid over it, so that one expression suits an event however it is sent.
    """
    value = content(record)
    wrapped = as_binary_event(record, value) if record.headers else None
    event = decode(value) if value else None
    if not wrapped and type(event) is dict:
        if "specversion" not in event:
            return _open_change(event) if "source" in event or "schema" in event else (event, None)
        if wrapped := as_structured_event(value, event):
            event = decode(wrapped.data) if wrapped.data else None
    if not wrapped:
        return event, None
    fields = event if isinstance(event, dict) else {}
    outer = {"ce": wrapped.attributes, "data": event}
    return {**wrapped.attributes, **outer, **fields}, wrapped.identity


def _open_change(event: dict[str, Any]) -> tuple[Any, object]:
    """A Debezium change that is sent again differs only in the time of sending."""
    if event.keys() == {"schema", "payload"}:
        if not isinstance(event["payload"], dict):
            return event["payload"], None
        event = {"payload": event["payload"], **event["payload"]}
    if event.keys() >= {"op", "source", "after"}:
        return event, (event["source"], event.get("before"), event["after"])
    return event, None
