"""Telling a row that something makes due again for ever from a renewal that is catching up."""

import re
from datetime import datetime, timedelta

from lapse_runtime.store.row_memory import STREAK_WINDOW, Streak
from lapse_schemas import sql_text
from lapse_schemas.definitions import Expiry

MOST_IN_A_ROW = 4
ROUNDING = timedelta(milliseconds=1)  # of a column that keeps milliseconds
CAUSE = (
    f"It has fired {MOST_IN_A_ROW} times in a row, and was due again at once each time. A trigger, "
    "the action or another expiry undoes `set`, or the deadline is set from the clock. Mend that, "
    "then retry it."
)
_CLOCKS = {
    *("now", "clock_timestamp", "statement_timestamp", "transaction_timestamp", "timeofday"),
    *("current_timestamp", "localtimestamp"),
}


def sets_from_clock(expiry: Expiry) -> bool:
    """Whether `set` names both a clock and the deadline."""
    words = sql_text.words(expiry.set or "")
    return bool(words & _CLOCKS and words & set(re.findall(r"[\w$]+", expiry.deadline.lower())))


def follow(
    last: Streak, due_at: datetime, offset: timedelta, *, from_clock: bool
) -> tuple[float, int]:
    """The step from the last due time to this one, and the length of the streak with this firing.

    A streak goes on if the row is back with the same deadline. It also does if the last firing's
    own transaction made the row due, by a short step that differs each time as a clock's does. A
    real renewal's step is constant, or as long as days.
    """
    step = (due_at - last.due_at).total_seconds()
    was_left_due = due_at <= last.ended_at + ROUNDING and (
        from_clock or due_at - offset >= last.started_at - ROUNDING
    )
    is_like_a_clock = step != last.step and abs(step) <= STREAK_WINDOW.total_seconds()
    return step, last.firings + 1 if not step or (was_left_due and is_like_a_clock) else 1
