"""What a change to definitions means for schedules' planned firings."""

from collections.abc import Sequence
from datetime import datetime

from lapse.operations.definitions.change import Change, differing
from lapse_runtime.postgres.pool import Session
from lapse_schemas import triggers
from lapse_schemas.definitions import Schedule
from lapse_schemas.definitions.schedule import TIMING
from lapse_schemas.errors import Mistake


async def mistakes(session: Session, changes: Sequence[Change], now: datetime) -> list[Mistake]:
    """What would be wrong with schedules after all of these changes."""
    return [mistake for change in changes for mistake in _never_firing(change, now)]


def _never_firing(change: Change, now: datetime) -> list[Mistake]:
    """A schedule that has run its course may stay, but none may be made so."""
    if change.ref.kind != "schedule" or change.new.fields is None:
        return []
    if not TIMING.intersection(differing(change.old.fields or {}, change.new.fields)):
        return []
    schedule = Schedule.parse(change.new.fields)
    if triggers.first_slot(schedule, now, is_new=_starts_afresh(change)):
        return []
    field = "ends_at" if schedule.ends_at else "cron"
    return [Mistake(str(change.ref), field, "leaves no firing to come, so it can never fire.")]


async def replan(session: Session, changes: list[Change]) -> None:
    """Give schedules whose timing changed a new plan, which makes their old firings void."""
    edits = [each for each in changes if each.ref.kind == "schedule"]
    deleted = [each.ref.name for each in edits if each.new.fields is None]
    retimed = {
        each.ref.name: (schedule, _starts_afresh(each))
        for each in edits
        if each.new.fields is not None
        for schedule in [Schedule.parse(each.new.fields)]
        if not (each.old.fields and schedule.plans_like(Schedule.parse(each.old.fields)))
    }
    if not (names := [*retimed, *deleted]):
        return
    await session.execute("SELECT FROM lapse.schedule WHERE name = ANY ($1) FOR UPDATE", names)
    # Those that were already due are left for a claim, which records them as skipped.
    await session.execute(
        """
        DELETE FROM lapse.timer WHERE id IN (
            SELECT id FROM lapse.timer
            WHERE origin = 'schedule' AND source = ANY ($1) AND plan IS NOT NULL AND attempt = 1
              AND run_at > statement_timestamp()
            FOR UPDATE SKIP LOCKED)""",
        names,
    )
    # Only from here on can no slot of the old plan start, and be repeated by the new one.
    now = await session.fetchval("SELECT clock_timestamp()")
    await session.execute(
        """
        WITH deleted AS (DELETE FROM lapse.schedule WHERE name = ANY ($3))
        INSERT INTO lapse.schedule (name, next_at)
        SELECT * FROM unnest($1::text[], $2::timestamptz[])
        ON CONFLICT (name) DO UPDATE SET next_at = excluded.next_at, plan = DEFAULT""",
        list(retimed),
        [
            triggers.first_slot(schedule, now, is_new=is_new) if schedule.enabled else None
            for schedule, is_new in retimed.values()
        ],
        deleted,
    )


def _starts_afresh(change: Change) -> bool:
    before, after = change.old.fields, change.new.fields or {}
    return before is None or "initial_delay" in differing(before, after)
