"""From a record to an instruction, as `[commands]` or a subscription directs."""

from abc import ABC, abstractmethod
from hashlib import blake2b
from zoneinfo import ZoneInfo

import msgspec

from lapse_producer.intake import records
from lapse_producer.intake.memory import Instruction
from lapse_producer.intake.records import Record, Refused
from lapse_producer.intake.times import read_time
from lapse_schemas import limits
from lapse_schemas.definitions import Commands, Subscription
from lapse_schemas.definitions.events import EpochUnit
from lapse_schemas.errors import did_you_mean
from lapse_schemas.expressions import (
    Evaluate,
    compile_expression,
    decode,
    encode,
    encode_canonical,
    is_true,
)
from lapse_schemas.messages import Command
from lapse_schemas.units import MICROSECOND
from lapse_schemas.zones import parse_zone

_decode_command = msgspec.json.Decoder(Command).decode


class Parser(ABC):
    def parse(self, record: Record, stream: int) -> Instruction | None:
        """None if the record is to be passed over. It raises only Refused."""
        try:
            return self._parse(record, stream)
        except msgspec.ValidationError as error:
            raise Refused("invalid", f"{error!s:.300}.") from None
        except msgspec.DecodeError as error:
            raise Refused("unreadable", f"It is not JSON. {error}.") from None
        except UnicodeError:
            raise Refused("unreadable", "It is not UTF-8.") from None
        except RecursionError:
            raise Refused("too_deep", "It is nested too deeply to read.") from None
        except (ValueError, TypeError, ArithmeticError) as error:  # as JMESPath raises them
            raise Refused("invalid", f"An expression failed on it: {error!s:.300}") from None

    @abstractmethod
    def _parse(self, record: Record, stream: int) -> Instruction | None: ...


class CommandParser(Parser):
    def __init__(self, commands: Commands) -> None:
        self._allowed = set(commands.allow)

    def _parse(self, record: Record, stream: int) -> Instruction:
        command, identity = _open_command(record)
        action, op, key = command.action, command.op.strip().lower(), _key(command.key)
        if action not in self._allowed:
            cure = did_you_mean(action, self._allowed)
            raise Refused("forbidden", f"[commands] does not allow {action!r:.120}.{cure}")
        id = None if identity is None else _hash(encode_canonical((op, identity)))
        if op == "cancel":
            return Instruction(action, key, stream, record.timestamp, id)
        if op != "set":
            raise Refused("invalid", f'`op` is {command.op!r:.60}. Write "set" or "cancel".')
        at, payload = _time(command.at), _payload(bytes(command.payload))
        return Instruction(action, key, stream, record.timestamp, id, at, at, payload)


def _open_command(record: Record) -> tuple[Command, object]:
    value = records.content(record)
    event = records.as_binary_event(record, value) if record.headers else None
    try:
        command = _decode_command(value)
    except msgspec.ValidationError:
        if not (event := records.as_structured_event(value, decode(value))):
            raise
        command = _decode_command(event.data)
    return command, event.identity if event and command.id is None else command.id


class SubscriptionParser(Parser):
    def __init__(self, subscription: Subscription) -> None:
        def compiled(text: str | None) -> Evaluate | None:
            return compile_expression(text) if text else None

        self._subscription = subscription
        self._action = subscription.action
        self._sets = subscription.sets
        self._key = compile_expression(subscription.key)
        self._set_when = compiled(subscription.set_when)
        self._cancel_when = compiled(subscription.cancel_when)
        self._at = compiled(subscription.at)
        self._payload = compiled(subscription.payload)
        self._id = compiled(subscription.id)
        self._after = subscription.after // MICROSECOND if subscription.after else 0
        self._unit = subscription.unit
        self._zone = parse_zone(subscription.zone) if subscription.zone else None

    def _parse(self, record: Record, stream: int) -> Instruction | None:
        event, identity = records.open_event(record)
        if event is None:
            return None
        cancels = self._cancel_when is not None and is_true(self._cancel_when(event))
        if not (cancels or (is_true(self._set_when(event)) if self._set_when else self._sets)):
            return None
        if self._id:
            identity = self._id(event)
        id = None if identity is None else _hash(encode_canonical((cancels, identity)))
        key, stamp = _key(self._key(event)), record.timestamp
        if cancels:
            return Instruction(self._action, key, stream, stamp, id)
        if self._at:
            at = deadline = _time(self._at(event), self._unit, self._zone)
        elif stamp <= 0:
            raise Refused("invalid", "The record has no timestamp for `after` to count from.")
        else:
            at = deadline = stamp * 1000 + self._after
            if id is None and not self._subscription.allow_repeats:
                deadline = _hash(encode_canonical(event))
        payload = _payload(encode(self._payload(event))) if self._payload else None
        return Instruction(self._action, key, stream, stamp, id, at, deadline, payload)


def _hash(content: bytes) -> int:
    return int.from_bytes(blake2b(content, digest_size=8).digest())


def _key(key: object) -> str:
    if not isinstance(key, str):
        # Past 2**53, a float may no longer be the number that was meant.
        if not (
            type(key) is int or (isinstance(key, float) and key.is_integer() and abs(key) < 2**53)
        ):
            raise Refused("invalid", f"The key is {_shown(key)}, not text or a whole number.")
        key = str(int(key))
    if not key or "\0" in key:
        raise Refused("invalid", "The key is empty, or has a NUL character.")
    if len(key.encode()) > limits.KEY_BYTES:
        raise Refused("too_large", f"The key is over the limit of {limits.KEY_BYTES:,} bytes.")
    return key


def _time(written: object, unit: EpochUnit | None = None, zone: ZoneInfo | None = None) -> int:
    try:
        return read_time(written, unit, zone)
    except ValueError as error:
        raise Refused("invalid", f"`at` is {_shown(written)}, which {error}.") from None


def _payload(encoded: bytes) -> str | None:
    if len(encoded) > limits.PAYLOAD_BYTES:
        encoded = msgspec.json.format(encoded, indent=-1)
        if len(encoded) > limits.PAYLOAD_BYTES:
            raise Refused("too_large", f"The payload is over {limits.PAYLOAD_BYTES:,} bytes.")
    text = encoded.decode()
    if "\\u0000" in text or text.count("[") + text.count("{") > limits.PAYLOAD_DEPTH:
        try:
            limits.check_storable(decode(encoded))
        except ValueError as error:
            is_deep = "nested" in str(error)
            raise Refused("too_deep" if is_deep else "invalid", f"The payload {error}.") from None
    return None if text in {"", "null"} else text


def _shown(value: object) -> str:
    return "missing" if value is None else encode(value).decode()[:80]
