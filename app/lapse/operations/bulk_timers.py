"""Setting many timers of one action at once."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse_runtime.postgres.pool import Database
from lapse_schemas import limits
from lapse_schemas.definitions import Definition, Fields
from lapse_schemas.definitions.schedule import Instant
from lapse_schemas.errors import Invalid

MOST_AT_ONCE = 10_000


def _as_key(written: str | int) -> str:
    if not 1 <= len((key := str(written)).encode()) <= limits.KEY_BYTES:
        raise ValueError(f"must be 1 to {limits.KEY_BYTES:,} bytes long.")
    return key


def _as_json(payload: Any) -> str | None:
    return None if payload is None else limits.encode_payload(payload)


class OneOfMany(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: Annotated[
        Annotated[str, Field(strict=True)] | Annotated[int, Field(strict=True)],
        AfterValidator(_as_key),
    ]
    at: Instant
    payload: Annotated[Any, AfterValidator(_as_json)] = None


class ManyTimers(Definition):
    timers: list[OneOfMany] = Field(max_length=MOST_AT_ONCE)


class TimersSet(BaseModel):
    count: int = Field(description="Of a repeated key, the last counts.")


async def set_timers(db: Database, action: str, fields: Fields, actor: Actor) -> TimersSet:
    """Set or move them all, or none. The change log has one entry for them."""
    timers = ManyTimers.parse(fields).timers
    keys = [timer.key for timer in timers]
    async with db.transaction() as session:
        if action not in (known := await stored.known_actions(session)):
            raise Invalid(stored.unknown_action("", "action", action, known))
        await session.execute(
            "SELECT lapse.set_timers($1, $2, $3::timestamptz[], $4::text[]::jsonb[])",
            *(keys, action, [timer.at for timer in timers], [timer.payload for timer in timers]),
        )
        result = TimersSet(count=len(set(keys)))
        await stored.log_changes(session, actor, [("set", f"timer.{action}", None, dict(result))])
    return result
