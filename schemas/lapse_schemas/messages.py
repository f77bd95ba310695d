"""The messages that Lapse exchanges with other services."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, Protocol

import msgspec
from msgspec import Meta

from lapse_schemas import limits
from lapse_schemas.firing import Origin

Reason = Literal["unreadable", "too_large", "too_deep", "invalid", "forbidden"]

_DATE_TIME = {"format": "date-time"}


class Record(Protocol):
    """What Lapse uses of a Kafka record."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


class Command(msgspec.Struct, gc=False):
    """Sets, moves or cancels a timer. Send it bare, or as a CloudEvent's data."""

    op: Annotated[str, Meta(extra_json_schema={"enum": ["set", "cancel"]})]
    key: Annotated[str | int | float, Meta(description="Text or a whole number.")]
    action: Annotated[str, Meta(description="One that `[commands]` allows.")]
    at: Annotated[
        str | None, Meta(description="Required by `set`.", extra_json_schema=_DATE_TIME)
    ] = None
    payload: Annotated[
        msgspec.Raw, Meta(description=f"Any JSON, up to {limits.PAYLOAD_BYTES:,} bytes.")
    ] = msgspec.field(default_factory=msgspec.Raw)
    id: Annotated[
        str | int | None, Meta(description="A later command for this timer with it is ignored.")
    ] = None
    version: Literal[1] = 1


class DeadLetter(msgspec.Struct, kw_only=True):
    """A record that could not be used, why, and where it came from."""

    version: Literal[1] = 1
    reason: Reason
    detail: str
    definition: Annotated[str, Meta(description="`commands`, or `subscription.NAME`.")]
    topic: str
    partition: int
    offset: int
    timestamp: Annotated[int, Meta(description="The record's, in milliseconds since 1970.")]
    key: str | None
    value: Annotated[str | None, Meta(description="Bytes that are not UTF-8 are written \\xNN.")]
    truncated: Annotated[bool, Meta(description="Whether `value` is only the beginning.")]


class EventHeaders(msgspec.Struct, kw_only=True, gc=False):
    """The headers of a published CloudEvent. The record has the firing's key and payload."""

    content_type: Literal["application/json"] = msgspec.field(
        default="application/json", name="content-type"
    )
    ce_specversion: Literal["1.0"] = "1.0"
    ce_lapseversion: Literal["1"] = "1"
    ce_type: Annotated[str, Meta(description="The action's name.")]
    ce_source: Annotated[str, Meta(description="/NAMESPACE/timer|schedule|expiry/NAME")]
    ce_id: Annotated[str, Meta(description="The firing's id, the same in every attempt.")]
    ce_subject: Annotated[str, Meta(description="The firing's key.")]
    ce_time: Annotated[str, Meta(description="When it was due.", extra_json_schema=_DATE_TIME)]


class WebhookBody(msgspec.Struct, kw_only=True, gc=False):
    """What a webhook posts. It is the same in every attempt."""

    version: Literal[1] = 1
    id: Annotated[str, Meta(description="The firing's id, as in the `webhook-id` header.")]
    type: Annotated[str, Meta(description="The action's name.")]
    timestamp: Annotated[datetime, Meta(tz=True, description="When it was due.")]
    origin: Origin
    source: Annotated[str, Meta(description="The schedule or expiry; for a timer, its action.")]
    key: str
    data: Annotated[msgspec.Raw, Meta(description="The payload.")]
