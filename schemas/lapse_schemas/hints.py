"""The message on `<namespace>.deadlines`."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec

Key = int | str  # a composite key is the text of a JSON array
# Deadlines that come a few at a time, very many at one time, and those that are long overdue.
Lane = Literal["fresh", "crowd", "backlog"]
Micros = Annotated[int, msgspec.Meta(ge=-62_135 * 10**12, le=253_402 * 10**12)]  # years 1 to 9999


class SourceId(NamedTuple):
    """Where deadlines come from: an expiry's table, or the timers of one action."""

    kind: Literal["expiry", "action"]
    name: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.name}"


class Hints(msgspec.Struct, kw_only=True):
    """Keys that are about to fall due. Only a hint: each row is checked when it is claimed."""

    version: Literal[1] = 1
    installation: str
    id: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1, description="Kept when sent again.")]
    kind: Literal["expiry", "action"]
    name: str
    lane: Annotated[Lane, msgspec.Meta(description="Workers serve the lanes in turn.")]
    size: Annotated[int, msgspec.Meta(ge=1, le=100_000, description="How many keys there are.")]
    sent_at: Annotated[Micros, msgspec.Meta(description="Microseconds since 1970, by PostgreSQL.")]
    due_at: Annotated[
        list[Micros],
        msgspec.Meta(min_length=1, description="Microseconds: one for each key, or one for all."),
    ]
    keys: Annotated[
        msgspec.Raw,  # a held batch stays this compact until it is due
        msgspec.Meta(extra_json_schema={"type": "array", "items": {"type": ["integer", "string"]}}),
    ]

    @property
    def weight(self) -> int:
        """About how many bytes of memory this takes."""
        return 500 + len(self.keys) + 40 * len(self.due_at)


encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Hints).decode
_KEYS: dict[str, msgspec.json.Decoder[Any]] = {
    "bigint": msgspec.json.Decoder(list[Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]]),
    "text": msgspec.json.Decoder(list[str]),
}


def decode_keys(batch: Hints, key_type: str) -> list[Key]:
    keys: list[Key] = _KEYS[key_type].decode(batch.keys)
    return keys[: batch.size]
