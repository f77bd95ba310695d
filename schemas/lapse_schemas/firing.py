"""What a handler is given, and what it may raise."""

from datetime import datetime
from typing import Any, Literal

import msgspec

Origin = Literal["timer", "schedule", "expiry"]


class Firing(msgspec.Struct, frozen=True):
    """One deadline that has come."""

    id: str  # a UUID, the same in every attempt: use it as an idempotency key
    key: str  # the timer's key, the row's primary key, or the schedule's name
    due_at: datetime
    attempt: int  # from 1
    payload: Any
    action: str
    origin: Origin = "timer"
    source: str = ""  # the name of the schedule or expiry; for a timer, of its action


class Veto(Exception):
    """Raise it to decline a firing. Its transaction is undone, and it is not tried again."""


class GiveUp(Exception):
    """Raise it to park a firing at once, when trying again cannot help."""


class RetryAfter(Exception):
    """Raise it to fail an attempt, and have the next wait at least `seconds`."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds
