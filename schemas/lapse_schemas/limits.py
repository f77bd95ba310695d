"""The stated limits on what users bring. The SQL functions repeat those on timers."""

from typing import Any

import msgspec

from lapse_schemas import payloads

NAME_LENGTH = 100
KEY_BYTES = 1_000
PAYLOAD_BYTES = 256 * 1024
COLUMNS_BYTES = 1024 * 1024  # an expiry's `columns` for one row, as JSON
PAYLOAD_DEPTH = 64
SQL_LENGTH = 64 * 1024
FILE_BYTES = 32 * 1024 * 1024
ERROR_LENGTH = 2_000
MISSED_FIRINGS = 1_000


def check_storable(value: Any, depth: int = 0) -> None:
    """Refuse JSON-like data that is nested too deeply, or that PostgreSQL cannot hold."""
    if depth > PAYLOAD_DEPTH:
        raise ValueError(f"is nested more than {PAYLOAD_DEPTH} levels deep; flatten it")
    if isinstance(value, str):
        if "\0" in value:
            raise ValueError("contains a NUL character, which PostgreSQL cannot store; remove it")
    elif isinstance(value, dict):
        for item in (*value, *value.values()):
            check_storable(item, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            check_storable(item, depth + 1)


def encode_payload(payload: Any, *, decimals_as_text: bool = False) -> str:
    """The payload as JSON, or ValueError if it is past a limit."""
    check_storable(payload)
    try:
        encoded = (msgspec.json.encode if decimals_as_text else payloads.encode)(payload)
    except (TypeError, UnicodeError) as error:
        raise ValueError(f"cannot be written as JSON: {error}") from None
    if len(encoded) > PAYLOAD_BYTES:
        raise ValueError(
            f"is {len(encoded):,} bytes, over the limit of {PAYLOAD_BYTES:,}; "
            "store the data elsewhere and pass its id"
        )
    return encoded.decode()
