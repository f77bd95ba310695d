"""Opening a record: bare JSON, a CloudEvent in either mode, or Kafka Connect's envelopes."""

import codecs
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from lapse_producer.intake.refusal import Refused
from lapse_producer.intake.registry import Registry, split_frame
from lapse_schemas.expressions import decode
from lapse_schemas.messages import Record

RECORD_BYTES = 2 * 2**20

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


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


def content(record: Record, registry: Registry) -> bytes:
    """The record's value, as JSON."""
    value = record.value or b""
    if len(value) > RECORD_BYTES:
        raise Refused("too_large", f"It is {len(value):,} bytes; the limit is {RECORD_BYTES:,}.")
    if record.value is not None and (record.headers or value[:1] == b"\0"):
        value = _unframed(value, dict(record.headers).get("__value_schema_id"), registry)
    return value.removeprefix(codecs.BOM_UTF8)


def _unframed(content: bytes, header: bytes | None, registry: Registry) -> bytes:
    if not (frame := split_frame(content, header)):
        return content
    id, data = frame
    with suppress(msgspec.DecodeError, UnicodeError):
        _split_object(data)
        return data  # a JSON object needs no schema
    return registry.to_json(id, data)


def unwrapped(value: bytes) -> bytes:
    """JSON without Kafka Connect's envelope, and out of the string that it may be written in."""
    decoded = decode(value)
    if _is_envelope(decoded):
        value, decoded = bytes(_split_object(value)["payload"]), decoded["payload"]
    return decoded.encode() if _is_json_text(decoded) else value


def _is_envelope(decoded: object) -> bool:
    return type(decoded) is dict and decoded.keys() == {"schema", "payload"}


def _is_json_text(decoded: object) -> bool:
    """Debezium's outbox router sends an event this way unless it is told otherwise."""
    return type(decoded) is str and decoded.lstrip().startswith(("{", "["))


def _decode_event(value: bytes) -> Any:
    event = decode(value) if value else None
    return decode(event) if type(event) is str and _is_json_text(event) else event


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


def open_event(record: Record, registry: Registry) -> tuple[Any, object]:
    """What expressions see (None for a tombstone), and the event's identity if it has one.

    A wrapper's contents are laid over it, so that one expression suits an event however it is sent.
    """
    value = content(record, registry)
    event = decode(value) if value else None
    if type(event) is str or (type(event) is dict and "schema" in event and _is_envelope(event)):
        value, event = _open_envelope(value, event)
    if not (wrapped := as_binary_event(record, value) if record.headers else None):
        if type(event) is not dict:
            return event, None
        if "specversion" not in event or not (wrapped := as_structured_event(value, event)):
            return event, _change_identity(event) if "source" in event else None
        event = _decode_event(wrapped.data)
    fields = event if isinstance(event, dict) else {}
    outer = {"ce": wrapped.attributes, "data": event}
    return {**wrapped.attributes, **outer, **fields}, wrapped.identity


def _open_envelope(value: bytes, outer: Any) -> tuple[bytes, Any]:
    """Expressions may name the fields with or without `payload.` before them."""
    value = unwrapped(value)
    event = decode(value)
    is_named = type(outer) is dict and type(event) is dict
    return value, {"payload": event, **event} if is_named else event


def _change_identity(event: dict[str, Any]) -> object:
    """A Debezium change that is sent again differs only in the time of sending."""
    is_change = event.keys() >= {"op", "source", "after"}
    return (event["source"], event.get("before"), event["after"]) if is_change else None


def describe(record: Record, registry: Registry, *, with_key: bool) -> dict[str, object]:
    """What expressions see as `kafka`. The key is read only if asked for: it may need a schema."""
    return {
        "topic": record.topic,
        "headers": {name: _header(text) for name, text in record.headers},
        "key": _key(record, registry) if with_key else None,
        "tombstone": not record.value,
    }


def _header(content: bytes | None) -> object:
    """Text, without the quotes that a JSON serializer puts around it."""
    if content and content[0] == ord('"'):
        with suppress(msgspec.DecodeError, UnicodeError):
            return decode(content)
    return None if content is None else content.decode(errors="backslashreplace")


def _key(record: Record, registry: Registry) -> object:
    if record.key is None:
        return None
    key = _unframed(record.key, dict(record.headers).get("__key_schema_id"), registry)
    if key is not record.key or key.startswith((b"{", b'"')):
        with suppress(msgspec.DecodeError):
            return decode(unwrapped(key))
    try:
        return key.decode()
    except UnicodeError:
        raise Refused("unreadable", "The record's key is not UTF-8.") from None
