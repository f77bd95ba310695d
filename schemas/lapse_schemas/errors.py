"""Errors that are a user's to fix. They are shown as a message, never as a traceback."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class LapseError(Exception):
    """Something Lapse cannot do. The message says why, and the cure."""


class NotFound(LapseError):
    """The named thing does not exist."""


class Conflict(LapseError):
    """The change would overwrite someone else's."""


class Unavailable(LapseError):
    """A server cannot be reached, or is not ready for Lapse."""


@dataclass(frozen=True)
class Mistake:
    subject: str  # such as "expiry.coupons"
    field: str
    message: str

    def __str__(self) -> str:
        place = " ".join(filter(None, [self.subject and f"[{self.subject}]", self.field]))
        return f"{place}: {self.message}" if place else self.message


class Invalid(LapseError, ValueError):
    """Input with one or more mistakes, all reported at once."""

    def __init__(self, *mistakes: Mistake) -> None:
        super().__init__("\n".join(map(str, mistakes)))
        self.mistakes = mistakes


def did_you_mean(word: str, known: Iterable[str], key: Callable[[str], str] = str.lower) -> str:
    """A sentence to append to an error about `word`, or nothing if no known word is close."""
    by_key = {key(name): name for name in known}
    close = get_close_matches(key(word[:200]), by_key, n=1)
    return f" Did you mean {by_key[close[0]]!r}?" if close else ""
