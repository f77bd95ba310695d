"""Keeping the table of faults up to date."""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import alerts as store
from lapse_runtime.store import concerns, health
from lapse_runtime.store.alerts import Fault
from lapse_schemas.definitions import Alerts


async def note_faults(db: Database, alerts: Alerts) -> None:
    faults = await store.broken_definitions(db)
    faults += (
        Fault("parked", str(each.ref), each.error, each.count)
        for each in await health.parked_groups(db)
    )
    faults += (
        Fault("stalled", each.schedule, f"{each.due_at:%Y-%m-%d %H:%M:%S} UTC", 1)
        for each in await health.stalled_schedules(db, alerts.stalled_after)
    )
    needs = {f"{each.name or 'Lapse'} ({each.state})": each for each in await concerns.find(db)}
    faults += (Fault("concern", subject, str(each), 1) for subject, each in needs.items())
    await store.note(db, faults, alerts.settle)
