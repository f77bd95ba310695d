"""A `JobDataMap` as a payload. Its bytes are only parsed; no Java code runs."""

import math
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

import javaproperties
from javaobj.v2.beans import JavaEnum, JavaString
from javaobj.v2.main import loads
from javaobj.v2.transformers import JavaTime

from lapse_schemas import limits
from lapse_schemas.units import EPOCH

_SERIALIZED = b"\xac\xed"
_BOXED = {f"java.lang.{name}" for name in ("Boolean", "Byte", "Short", "Integer", "Long")}


class Unreadable(ValueError):
    """The data has no JSON form. The message goes on from "its job data"."""


@lru_cache(maxsize=256)
def read(stored: bytes | None) -> dict[str, Any]:
    """Quartz stores a serialized map or, with `useProperties`, a properties file."""
    if not stored:
        return {}
    if len(stored) > 4 * limits.PAYLOAD_BYTES:
        raise Unreadable("is over the 256 KB that a payload may have")
    try:
        if not stored.startswith(_SERIALIZED):
            return javaproperties.loads(stored)
        return dict(_plain(loads(stored).map))
    except Unreadable:
        raise
    except Exception:  # the parser has no error class of its own
        raise Unreadable("cannot be read") from None


def _plain(value: Any) -> Any:
    """The value in a form that both TOML and JSON have, and that Jackson reads back."""
    match value:
        case dict():  # TOML has no null, and a missing field binds as one
            return {str(_plain(k)): _plain(v) for k, v in value.items() if v is not None}
        case None:
            raise Unreadable("has a null in a list")
        case list() | set():
            return [_plain(item) for item in value]
        case JavaString():
            return value.value
        case JavaEnum():
            return _plain(value.value)
        case JavaTime():
            return _time(value)
        case bool() | int() | str():
            return value
    return _object(value.classdesc.name, value)


def _object(java_class: str, value: Any) -> Any:
    match java_class:
        case _ if java_class in _BOXED or java_class == "java.lang.Character":
            return value.value
        case "java.lang.Double" if math.isfinite(value.value):
            return value.value
        case "java.lang.Float" if math.isfinite(value.value):
            return float(f"{value.value:.7g}")
        case "java.math.BigDecimal":  # as text, since a TOML number would lose digits
            digits = value.intVal.signum * int.from_bytes(
                bytes(byte % 256 for byte in value.intVal.magnitude)
            )
            return str(Decimal(f"{digits}e{-value.scale}"))
        case "java.util.UUID":
            return str(UUID(bytes=struct.pack(">qq", value.mostSigBits, value.leastSigBits)))
        case "java.util.Date":
            [[block]] = value.annotations.values()
            [millis] = struct.unpack(">q", block.data)
            return (EPOCH + timedelta(milliseconds=millis)).isoformat()
    raise Unreadable(f"holds a {java_class}, which has no JSON form")


def _time(value: Any) -> str:
    if value.type == JavaTime.INSTANT_TYPE:
        instant = datetime.fromtimestamp(value.second, UTC)
        return instant.replace(microsecond=value.nano // 1000).isoformat()
    if value.type == JavaTime.LOCAL_DATE_TYPE:
        return date(value.year, value.month, value.day).isoformat()
    raise Unreadable("holds a java.time value that is neither an Instant nor a LocalDate")
