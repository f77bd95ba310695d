"""Results as JSON, in which payloads' numbers keep every digit."""

from decimal import Decimal
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from lapse_schemas import payloads


def to_json(result: object, indent: int = -1) -> str:
    encoded = payloads.encode(jsonable(result))
    return msgspec.json.format(encoded, indent=indent).decode()


def jsonable(result: object) -> Any:
    """As pydantic dumps it for JSON, except that a Decimal stays a number rather than text."""
    return _with_decimals(to_jsonable_python(result), result)


def _with_decimals(dumped: Any, original: Any) -> Any:
    if isinstance(original, Decimal):
        return original
    if isinstance(original, BaseModel):
        original = vars(original)
    if isinstance(dumped, dict) and isinstance(original, dict):
        return {name: _with_decimals(item, original.get(name)) for name, item in dumped.items()}
    if isinstance(dumped, list) and isinstance(original, list | tuple):
        return list(map(_with_decimals, dumped, original, strict=False))
    return dumped
