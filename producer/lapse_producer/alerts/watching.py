"""Keeping the table of faults up to date."""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import concerns, health
from lapse_schemas.definitions import Alerts

# One that ends before it has settled is forgotten. One that returns before its recovery was told
# is still the same fault.
_NOTE = """
WITH found AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[])
                  AS found (kind, subject, detail, size)
), ended AS (
    SELECT kind, subject, told_at IS NULL AND since > now() - $5::interval AS was_brief
    FROM lapse.alert
    WHERE gone_since IS NULL AND (kind, subject) NOT IN (SELECT kind, subject FROM found)
), forgotten AS (
    DELETE FROM lapse.alert WHERE (kind, subject, true) IN (TABLE ended)
), gone AS (
    UPDATE lapse.alert SET gone_since = now() WHERE (kind, subject, false) IN (TABLE ended)
)
INSERT INTO lapse.alert (kind, subject, detail, size) TABLE found
ON CONFLICT (kind, subject) DO UPDATE
SET detail = excluded.detail, size = excluded.size, gone_since = NULL
WHERE (alert.detail, alert.size, alert.gone_since)
      IS DISTINCT FROM (excluded.detail, excluded.size, NULL)
"""


async def note_faults(db: Database, alerts: Alerts) -> None:
    broken = await db.fetch("SELECT subject, error FROM lapse.broken WHERE subject <> 'alerts'")
    faults = [
        *(("broken", subject, error, 1) for subject, error in broken),
        *(("parked", each.name, each.error, each.count) for each in await health.parked_groups(db)),
        *(
            ("stalled", each.schedule, f"{each.due_at:%Y-%m-%d %H:%M:%S} UTC", 1)
            for each in await health.stalled_schedules(db, alerts.stalled_after)
        ),
    ]
    needs = {f"{each.name or 'Lapse'} ({each.state})": each for each in await concerns.find(db)}
    faults += (("concern", subject, str(each), 1) for subject, each in needs.items())
    columns = ([fault[place] for fault in faults] for place in range(4))
    await db.execute(_NOTE, *columns, alerts.settle)
