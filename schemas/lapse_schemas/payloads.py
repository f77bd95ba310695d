"""Payloads as JSON, without the loss of a digit."""

from decimal import Decimal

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
