"""A stored definition, and a change to one."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import msgspec

from lapse_schemas import payloads
from lapse_schemas.definitions import Fields, Ref, Shape


@dataclass(frozen=True)
class Stored:
    fields: Fields | None = None  # None if it does not exist, or was deleted by hand
    applied: Fields | None = None
    shape: Shape | None = None
    revision: int = 0
    owner: str | None = None
    paused_with_group: bool = False


class Change(NamedTuple):
    ref: Ref
    old: Stored
    new: Stored

    @property
    def verb(self) -> str:
        before, after = self.old.fields, self.new.fields
        # A Python action has a definition only for as long as it is paused, unless a file has one.
        if differing(before or {}, after or {}) == ["enabled"] and not self._changes_the_file:
            return "resume" if (after or {}).get("enabled", True) else "pause"
        if before is None or after is None:
            return "create" if before is None else "delete"
        return "edit"

    @property
    def _changes_the_file(self) -> bool:
        return (self.old.applied is None) != (self.new.applied is None)


def differing(one: Fields, other: Fields) -> list[str]:
    return [name for name in one | other if field_text(one, name) != field_text(other, name)]


def _as_in_jsonb(text: str) -> int | Decimal:
    """PostgreSQL keeps a number's digits, but not its exponent or the sign of a zero."""
    number = Decimal(text)
    if "." not in f"{number:f}":
        return int(number)
    return number or number.copy_abs()


_read_as_jsonb = msgspec.json.Decoder(float_hook=_as_in_jsonb).decode
_write_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def json_text(value: object) -> str:
    """One text for each value that jsonb tells apart. In Python, True would equal 1."""
    return _write_sorted(_read_as_jsonb(payloads.encode(value))).decode()


def field_text(fields: Fields, name: str) -> str | None:
    return json_text(fields[name]) if name in fields else None
