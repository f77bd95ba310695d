"""Whether a schedule that takes over from another scheduler runs the slots that fell in between."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from lapse.operations.definitions.change import Change
from lapse_runtime.postgres.pool import Session
from lapse_schemas import payloads
from lapse_schemas.definitions import Fields, Ref, Schedule

# A change is logged at its transaction's start, and may come into force this much later.
_LONGEST_CHANGE = timedelta(minutes=10)


class Decision(NamedTuple):
    catches_up: bool
    note: str


class _Stopped(NamedTuple):
    """A version of a schedule that was enabled until `at`."""

    subject: str
    fields: Fields
    at: datetime


async def decide(session: Session, changes: Sequence[Change], now: datetime) -> dict[Ref, Decision]:
    """For each schedule with `catch_up_until` that these changes start after its `starts_at`."""
    edits = [each for each in changes if each.ref.kind == "schedule"]
    starting = {
        ref: new.fields
        for ref, old, new in edits
        if new.fields and "catch_up_until" in new.fields
        if _is_enabled(new.fields) and not _is_enabled(old.fields)
    }
    if not starting:
        return {}
    stopped = await _logged(session, list(starting)) + [
        _Stopped(str(ref), old.fields, now)
        for ref, old, new in edits
        if old.fields and _is_enabled(old.fields) and not _is_enabled(new.fields)
    ]
    # By name, and by timing, which is how a schedule is known after it has been renamed.
    ran_until: dict[str, datetime] = {}
    for subject, fields, at in sorted(stopped, key=lambda each: each.at):
        ran_until[subject] = ran_until[_timing(fields)] = at + _LONGEST_CHANGE

    decisions = {}
    for ref, fields in starting.items():
        schedule = Schedule.parse(fields)
        since, until = schedule.starts_at, schedule.catch_up_until
        if not (since and until and since < now):
            continue
        if any(ran_until[key] > since for key in (str(ref), _timing(fields)) if key in ran_until):
            decisions[ref] = Decision(False, "It starts from now, since it has run here before.")
        elif until < now:
            backfill = f"lapse run {ref.name} --from {since.isoformat()} --to {now.isoformat()}"
            note = "It starts from now, since `catch_up_until` has passed. For its earlier slots:"
            decisions[ref] = Decision(False, f"{note}\n    {backfill}")
        else:
            note = f'It catches up from `starts_at`, under `missed = "{schedule.missed}"`.'
            decisions[ref] = Decision(True, note)
    return decisions


async def _logged(session: Session, refs: list[Ref]) -> list[_Stopped]:
    rows = await session.fetch(
        """
        SELECT subject, before::text, at FROM lapse.change
        WHERE subject LIKE 'schedule.%' AND verb IN ('pause', 'edit', 'delete')
          AND NOT before ? 'enabled' AND (after IS NULL OR after ? 'enabled')
          AND (subject = ANY ($1) OR before ? 'catch_up_until')""",
        list(map(str, refs)),
    )
    return [_Stopped(subject, payloads.decode(before), at) for subject, before, at in rows]


def _is_enabled(fields: Fields | None) -> bool:
    return fields is not None and fields.get("enabled", True)


def _timing(fields: Fields) -> str:
    return repr([fields.get(name) for name in ("starts_at", "cron", "every", "delay")])
