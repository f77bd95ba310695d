"""Payloads as JSON, without the loss of a digit."""

from decimal import Decimal
from typing import Any

import msgspec


def _float_or_decimal(text: str) -> float | Decimal:
    number = float(text)
    return (
        number if repr(number) == text or Decimal(repr(number)) == Decimal(text) else Decimal(text)
    )


# For code that passes a payload on: every number with a fraction is a Decimal.
decode = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
# For handlers, which expect floats: a number is a Decimal only if a float would lose digits.
decode_for_handler = msgspec.json.Decoder(float_hook=_float_or_decimal).decode


def decode_columns(text: str, decimals: tuple[str, ...]) -> dict[str, Any]:
    """A row's columns for a handler. Those named in `decimals` are always Decimal."""
    columns, exact = decode_for_handler(text), decode(text)
    return dict(columns, **{name: _decimal(exact[name]) for name in decimals if name in exact})


def _decimal(value: Any) -> Any:
    """PostgreSQL writes a whole number without a point, and NaN as text."""
    if isinstance(value, list):
        return list(map(_decimal, value))
    return None if value is None else Decimal(value)
