"""Answers that hold payloads. FastAPI's own would write a Decimal as text."""

from fastapi import Response

from lapse.operations.json_output import to_json


def exact(result: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(result), status, headers, "application/json")
