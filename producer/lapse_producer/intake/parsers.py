"""From a record to an instruction, as `[commands]` or a subscription directs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from hashlib import blake2b

import msgspec

from lapse_producer.intake import records
from lapse_producer.intake.memory import Instruction
from lapse_producer.intake.refusal import Refused
from lapse_producer.intake.registry import Registry, SchemaNeeded
from lapse_producer.intake.times import TimeReader, Unset
from lapse_schemas import limits
from lapse_schemas.definitions import Commands, Subscription
from lapse_schemas.errors import did_you_mean
from lapse_schemas.expressions import (
    Evaluate,
    compile_expression,
    decode,
    encode,
    encode_canonical,
    fields_named,
    is_true,
)
from lapse_schemas.messages import Command, Record
from lapse_schemas.units import MICROSECOND

_decode_command = msgspec.json.Decoder(Command).decode


Outcome = Instruction | Refused | None  # None if the record is passed over


class Parser(ABC):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def parse_all(self, records: Sequence[Record], stream: int) -> list[Outcome]:
        """It raises only RegistryUnavailable."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(records):
            try:
                for place in range(len(outcomes), len(records)):
                    try:
                        outcomes.append(self.parse(records[place], stream))
                    except Refused as refused:
                        outcomes.append(refused)
            except SchemaNeeded as needed:
                await self._registry.fetch(needed.id, records[len(outcomes)].timestamp)
        return outcomes

    def parse(self, record: Record, stream: int) -> Instruction | None:
        """None if the record is to be passed over. It raises only Refused and SchemaNeeded."""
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
    def __init__(self, commands: Commands, registry: Registry) -> None:
        super().__init__(registry)
        self._times = TimeReader()
        self._allowed = set(commands.allow)

    def _parse(self, record: Record, stream: int) -> Instruction:
        command, identity = _open_command(record, self._registry)
        action, op, key = command.action, command.op.strip().lower(), _key(command.key)
        if action not in self._allowed:
            cure = did_you_mean(action, self._allowed)
            raise Refused("forbidden", f"[commands] does not allow {action!r:.120}.{cure}")
        id = None if identity is None else _hash(encode_canonical((op, identity)))
        if op == "cancel":
            return Instruction(action, key, stream, record.timestamp, id)
        if op != "set":
            raise Refused("invalid", f'`op` is {command.op!r:.60}. Write "set" or "cancel".')
        at, payload = _time(self._times, command.at), _payload(bytes(command.payload))
        return Instruction(action, key, stream, record.timestamp, id, at, at, payload)


def _open_command(record: Record, registry: Registry) -> tuple[Command, object]:
    value = records.content(record, registry)
    event = records.as_binary_event(record, value) if record.headers else None
    try:
        command = _decode_command(value)
    except msgspec.ValidationError:
        value = records.unwrapped(value)
        if structured := records.as_structured_event(value, decode(value)):
            event, value = structured, records.unwrapped(structured.data or b"null")
        command = _decode_command(value)
    return command, event.identity if event and command.id is None else command.id


class SubscriptionParser(Parser):
    def __init__(self, subscription: Subscription, registry: Registry) -> None:
        def compiled(text: str | None) -> Evaluate | None:
            return self._compile(text) if text else None

        super().__init__(registry)
        self._kafka: dict[str, object] = {}  # of the record that is being parsed
        self._named_with_kafka: set[str] = set()
        self._subscription = subscription
        self._action = subscription.action
        self._sets = subscription.sets
        self._key = self._compile(subscription.key)
        self._set_when = compiled(subscription.set_when)
        self._cancel_when = compiled(subscription.cancel_when)
        self._at = compiled(subscription.at)
        self._payload = compiled(subscription.payload)
        self._id = compiled(subscription.id)
        self._after = subscription.after // MICROSECOND if subscription.after else 0
        self._times = TimeReader(subscription)
        self._skips_unset = subscription.before_1980 == "skip"
        self._tombstones_may_cancel = all(
            text and "kafka" in fields_named(text)
            for text in (subscription.key, subscription.cancel_when)
        )

    def _compile(self, text: str) -> Evaluate:
        """Only an expression that names `kafka` is given it, so that `@` is the event alone."""
        evaluate, fields = compile_expression(text), fields_named(text)
        if "kafka" not in fields:
            return evaluate
        self._named_with_kafka |= fields
        return lambda event: evaluate(
            {"kafka": self._kafka, **(event if isinstance(event, dict) else {})}
        )

    def _parse(self, record: Record, stream: int) -> Instruction | None:
        event, identity = records.open_event(record, self._registry)
        if event is None and not self._tombstones_may_cancel:
            return None
        if named := self._named_with_kafka:
            self._kafka = records.describe(record, self._registry, with_key="key" in named)
        cancels = self._cancel_when is not None and is_true(self._cancel_when(event))
        if not cancels and (
            event is None or not (is_true(self._set_when(event)) if self._set_when else self._sets)
        ):
            return None
        if self._id:
            identity = self._id(event)
        id = None if identity is None else _hash(encode_canonical((cancels, identity)))
        key, stamp = _key(self._key(event)), record.timestamp
        if cancels:
            return Instruction(self._action, key, stream, stamp, id)
        if self._at:
            try:
                at = deadline = _time(self._times, self._at(event))
            except Refused as refused:
                if isinstance(refused.__cause__, Unset) and self._skips_unset:
                    return None
                raise
        elif stamp <= 0:
            raise Refused("invalid", "The record has no timestamp for `after` to count from.")
        else:
            at = deadline = stamp * 1000 + self._after
            if id is None and not self._subscription.allow_repeats:
                deadline = _hash(encode_canonical(event))
        payload = _payload(encode(self._payload(event))) if self._payload else None
        return Instruction(self._action, key, stream, stamp, id, at, deadline, payload)


def parser_for(definition: Commands | Subscription, registry: Registry) -> Parser:
    if isinstance(definition, Commands):
        return CommandParser(definition, registry)
    return SubscriptionParser(definition, registry)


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


def _time(times: TimeReader, written: object) -> int:
    try:
        return times.read(written)
    except ValueError as error:
        raise Refused("invalid", f"`at` is {_shown(written)}, which {error}.") from error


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
