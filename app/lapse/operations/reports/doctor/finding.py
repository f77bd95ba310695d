"""What a check found."""

from collections.abc import AsyncIterator
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    text: str
    cure: str | None = None


Findings = AsyncIterator[Finding]


def ok(text: str) -> Finding:
    return Finding("ok", text)


def warning(text: str, cure: str | None = None) -> Finding:
    """Lapse works, though less well than it could."""
    return Finding("warning", text, cure)


def problem(text: str, cure: str | None = None) -> Finding:
    """Something does not fire. `cure` may be left out where `text` ends with it."""
    return Finding("problem", text, cure)
