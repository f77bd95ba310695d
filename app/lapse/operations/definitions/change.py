"""A stored definition, and a change to one."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from lapse_schemas.definitions import Fields, Ref, Shape


@dataclass(frozen=True)
class Stored:
    fields: Fields | None = None  # None if it does not exist, or was deleted by hand
    applied: Fields | None = None
    shape: Shape | None = None
    revision: int = 0


class Change(NamedTuple):
    ref: Ref
    old: Stored
    new: Stored

    @property
    def verb(self) -> str:
        before, after = self.old.fields, self.new.fields
        if before is None or after is None:
            return "create" if before is None else "delete"
        if differing(before, after) == ["enabled"]:
            return "resume" if after.get("enabled", True) else "pause"
        return "edit"


def differing(one: Fields, other: Fields) -> list[str]:
    return [name for name in one | other if field_text(one, name) != field_text(other, name)]


def field_text(fields: Fields, name: str) -> str | None:
    """For comparing as JSON does: in Python, True equals 1."""
    return msgspec.json.encode(fields[name], order="sorted").decode() if name in fields else None
