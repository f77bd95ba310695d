"""Which of a schedule's due firings run now: the `overlap`, `grace` and `missed` rules."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from lapse_runtime.store.claims import Outcome
from lapse_schemas import limits
from lapse_schemas.definitions import Schedule

# A run this short meets a later slot only because it started late. The slot waits for it.
BRIEF = timedelta(milliseconds=100)
# Slots that may follow another in its transaction, so that catching up needs fewer of those.
MOST_FOLLOWERS = 20


class Waiting(NamedTuple):
    id: int
    run_at: datetime
    plan: int | None
    attempt: int

    @property
    def is_slot(self) -> bool:
        """Whether it is neither a retry nor a run that was asked for by hand."""
        return self.plan is not None and self.attempt == 1


class LastRun(NamedTuple):
    started_at: datetime | None = None
    ended_at: datetime | None = None
    is_running: bool = False
    queued: int | None = None
    is_backfill: bool = False  # regular slots wait for such a run, and are not skipped
    overhead: timedelta = timedelta(0)  # of its length, what any run spends on round trips

    @property
    def _took(self) -> timedelta | None:
        if not (self.started_at and self.ended_at):
            return None
        return self.ended_at - self.started_at - self.overhead

    @property
    def was_slow(self) -> bool:
        return self._took is not None and self._took > BRIEF

    @property
    def followers(self) -> int:
        """How many more runs like this one would still be brief together."""
        return 0 if self._took is None else BRIEF // max(self._took, BRIEF / MOST_FOLLOWERS)


@dataclass
class Turn:
    run: list[int] = field(default_factory=list)
    followers: list[int] = field(default_factory=list)  # may run straight after, in this order
    passed_over: dict[int, tuple[Outcome, str]] = field(default_factory=dict)
    queued: int | None = None


def take_turn(
    schedule: Schedule | None, plan: int | None, due: list[Waiting], last: LastRun, now: datetime
) -> Turn:
    """`due` is in order. Retries and "run now" wait for their turn, but are never passed over."""
    turn = Turn()
    for each in due:
        if not schedule or each.plan not in {None, plan}:
            turn.passed_over[each.id] = "skipped", "The schedule was edited, paused or deleted."
    if not schedule:
        return turn
    if not schedule.delay:
        slots = [each for each in due if each.is_slot and each.plan == plan]
        _skip_overlapping(turn, schedule, slots, last, now)
        _drop_missed(turn, schedule, [s for s in slots if s.id not in turn.passed_over], now)
    runnable = [each for each in due if each.id not in turn.passed_over]
    if schedule.on_overlap == "allow":
        turn.run = [each.id for each in runnable]
    elif runnable and not last.is_running:
        turn.run = [runnable[0].id]
        slots_behind = takewhile(lambda each: each.is_slot, runnable[1 : 1 + last.followers])
        turn.followers = [each.id for each in slots_behind]
    return turn


def _skip_overlapping(
    turn: Turn, schedule: Schedule, slots: list[Waiting], last: LastRun, now: datetime
) -> None:
    turn.queued = last.queued if any(slot.id == last.queued for slot in slots) else None
    ended_at = last.ended_at or now
    if last.is_backfill:
        return
    if not last.started_at or ended_at - last.started_at < min(BRIEF, schedule.every or BRIEF):
        return
    for slot in slots:
        if last.started_at <= slot.run_at < ended_at and slot.id != turn.queued:
            if schedule.on_overlap == "queue" and turn.queued is None:
                turn.queued = slot.id
            else:
                turn.passed_over[slot.id] = "skipped", "An earlier run was still going."


def _drop_missed(turn: Turn, schedule: Schedule, slots: list[Waiting], now: datetime) -> None:
    missed = [slot.id for slot in slots if slot.run_at < now - schedule.grace]
    kept = {"once": 1, "all": limits.MISSED_FIRINGS, "skip": 0}[schedule.missed]
    reason = f'It was later than `grace`, and `missed` is "{schedule.missed}".'
    for slot_id in missed[: max(0, len(missed) - kept)]:
        turn.passed_over[slot_id] = "missed", reason
