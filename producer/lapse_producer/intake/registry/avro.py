"""Avro. fastavro turns logical types into times, dates, decimals and UUIDs."""

import json
from collections.abc import Callable
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader


def decoder(schema: str, referenced: dict[str, str]) -> Callable[[bytes], object]:
    named: dict[str, Any] = {}
    for text in referenced.values():
        parse_schema(json.loads(text), named)
    # Only a record's parsed schema keeps its references. One with one field is written as that
    # field is, so this also serves a union of records.
    field = {"name": "value", "type": json.loads(schema)}
    wrapper = parse_schema({"type": "record", "name": "_Wrapper", "fields": [field]}, named)

    def decode(data: bytes) -> object:
        stream = BytesIO(data)
        record: Any = schemaless_reader(stream, wrapper, None)
        if stream.tell() < len(data):
            raise ValueError("It is longer than its schema says.")
        return record["value"]

    return decode
