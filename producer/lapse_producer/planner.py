"""Turning each schedule's next slots into timers. Any number of producers may do it at once."""

from datetime import datetime, timedelta
from typing import NamedTuple

from lapse_producer.scan.scanner import LOOK_AHEAD
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import INDEXED_PLANS, local_settings
from lapse_runtime.store import claims, schedules
from lapse_runtime.store.schedules import Slot, add_slots, stored_schedule
from lapse_schemas import limits, triggers
from lapse_schemas.definitions import Calendar, Schedule
from lapse_schemas.errors import Invalid
from lapse_schemas.triggers import Context
from lapse_schemas.units import MICROSECOND, to_micros

PLAN_AHEAD = LOOK_AHEAD * MICROSECOND + timedelta(seconds=1)
SCHEDULES_AT_ONCE = 500
SLOTS_AT_ONCE = 10_000
_SETTINGS = local_settings(**INDEXED_PLANS, idle_in_transaction_session_timeout="'3s'")


class Plan(NamedTuple):
    slots: list[datetime]
    next_at: datetime | None
    dropped_before: datetime | None  # missed slots before this one are not even made timers


def plan(
    schedule: Schedule, next_at: datetime, now: datetime, context: Context = triggers.NO_CONTEXT
) -> Plan:
    """Which missed slots run is decided when they are claimed. This only bounds their number."""
    missed, since = [], next_at
    if not schedule.delay and next_at < now - schedule.grace:
        since = now - schedule.grace
        most = limits.MISSED_FIRINGS if schedule.missed == "all" else 1
        missed = triggers.last_slots(schedule, next_at, since, most, context)
    dropped_before = missed[0] if missed and missed[0] > next_at else None
    slots = list(missed)
    for slot in triggers.slots(schedule, next_at, since, context):
        if slot > now + PLAN_AHEAD or len(slots) >= SLOTS_AT_ONCE:
            return Plan(slots, slot, dropped_before)
        slots.append(slot)
    return Plan(slots, None, dropped_before)


async def plan_once(node: Node) -> float | None:
    async with node.db.transaction() as session:
        await session.execute(_SETTINGS)
        unplanned = await schedules.lock_unplanned(session, PLAN_AHEAD, SCHEDULES_AT_ONCE)
        if not unplanned:
            return None
        slots: list[Slot] = []
        calendars: dict[str, Calendar | None] = {}
        advanced: dict[str, datetime | None] = {}
        for name, plan_id, next_at, fields, now in unplanned:
            if len(slots) >= SLOTS_AT_ONCE:
                break
            try:
                schedule = stored_schedule(fields)
                if (wanted := schedule.calendar or "") not in calendars:
                    calendars[wanted] = await schedules.calendar_of(session, schedule)
            except Invalid as error:
                node.broken.report(f"schedule.{name}", "planning", str(error))
                continue
            planned = plan(schedule, next_at, now, Context(name, calendars[wanted]))
            slots += (Slot(name, schedule, plan_id, slot) for slot in planned.slots)
            advanced[name] = planned.next_at
            if planned.dropped_before:
                gap = _gap(name, next_at, planned.dropped_before, now)
                await claims.record(session, node.name, schedule.action, [gap])
        await add_slots(session, slots)
        await schedules.advance(session, advanced)
    return 0 if len(advanced) == SCHEDULES_AT_ONCE or len(slots) >= SLOTS_AT_ONCE else None


def _gap(name: str, first: datetime, before: datetime, now: datetime) -> claims.Attempt:
    claim = claims.Claim(0, "", name, first, "{}", "schedule", name)
    reason = f"Every firing from this one until before {before.isoformat()} was missed."
    return claims.Attempt(claim, "missed", to_micros(now), to_micros(now), reason)
