"""What requests bring: bodies, filters and preconditions."""

import re
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Header, HTTPException, Path, Query, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from starlette.convertors import PathConvertor, register_url_convertor

from lapse.operations.paging import LARGEST_SIZE, LAST_ID, USUAL_SIZE
from lapse_runtime.store.claims import Outcome
from lapse_schemas.definitions import Fields
from lapse_schemas.errors import Conflict, LapseError

BODY_BYTES = 1024 * 1024
_OBJECT = msgspec.json.Decoder(Fields, float_hook=Decimal)


class _KeyConvertor(PathConvertor):
    regex = r"[\s\S]+"  # Starlette's own stops at a line break


register_url_convertor("key", _KeyConvertor())


async def _body(request: Request) -> Fields:
    too_large = HTTPException(413, f"The body is over the limit of {BODY_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > BODY_BYTES:
        raise too_large
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > BODY_BYTES:
            raise too_large
    try:
        return _OBJECT.decode(content.decode("utf-8-sig"))
    except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError) as error:
        raise LapseError(f"The body must be a JSON object, in UTF-8. {error}") from None


Body = Annotated[Fields, Depends(_body)]


def body_schema(model: type[BaseModel], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    """Describes a `Body` to OpenAPI. Operations validate it, in the same words as for a file."""
    schema = model.model_json_schema()
    for field in schema["properties"].values():  # a list's model must be written out in place
        if "$ref" in field.get("items", {}):
            field["items"] = schema["$defs"].pop(field["items"]["$ref"].rpartition("/")[2])
    schema["required"] = [name for name in schema.get("required", []) if name not in optional]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def _revision(
    if_match: Annotated[str | None, Header(description="The ETag that was last read.")] = None,
    if_none_match: Annotated[str | None, Header(description="`*`: only create.")] = None,
) -> int | None:
    if if_none_match == "*":
        return 0
    if if_match in (None, "*"):
        return None
    # A proxy that compresses makes the ETag weak, and a shell may eat its quotes.
    if not (match := re.fullmatch(r'(?:W/)?"?([1-9][0-9]{0,17})"?', if_match or "")):
        raise Conflict("If-Match must be the one ETag that was last read.")
    return int(match[1])


Revision = Annotated[int | None, Depends(_revision)]
Id = Annotated[int, Path(ge=1, le=LAST_ID)]
_Blank = BeforeValidator(lambda text: text or None)  # as an empty field of a form sends it
Text = Annotated[str | None, _Blank]


class Filter(BaseModel):
    """A misspelt filter is refused, since it would otherwise quietly match everything."""

    model_config = ConfigDict(extra="forbid")


class _Paged(Filter):
    limit: int = Field(USUAL_SIZE, ge=1, le=LARGEST_SIZE)


class _PagedById(_Paged):
    cursor: int | None = Field(None, ge=1, le=LAST_ID)


class _Schedules(_Paged):
    search: Text = Field(None, description="Words of the name, description, action or group.")
    group: Text = None
    cursor: Text = None


class _Timers(_Paged):
    action: Text = None
    prefix: Text = Field(None, description="The start of the key.")
    cursor: Text = None


class _Failures(_PagedById):
    name: Text = Field(None, description="An expiry, a schedule, or the action of timers.")
    action: Text = Field(None, description="All that ran this action, whatever they fired for.")


class _Runs(_PagedById):
    name: Text = Field(None, description="An expiry, a schedule, or the action of timers.")
    key: Text = None
    outcome: Annotated[Outcome | None, _Blank] = None


class _Changes(_PagedById):
    subject: Text = Field(None, description="Such as `schedule.daily-report`.")
    search: Text = Field(None, description="Words of the subject, verb or actor.")


ScheduleFilter = Annotated[_Schedules, Query()]
TimerFilter = Annotated[_Timers, Query()]
FailureFilter = Annotated[_Failures, Query()]
RunFilter = Annotated[_Runs, Query()]
ChangeFilter = Annotated[_Changes, Query()]
