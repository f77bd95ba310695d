"""Rows that an expiry will never fire, though nobody has said so."""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.concerns.concern import Concern
from lapse_runtime.store.left_alone import Rows

_CURRENT = """
SELECT expiry, since, reason, count, example FROM lapse.left_alone
JOIN lapse.definition ON (kind, name, definition.revision) = ('expiry', expiry, left_alone.revision)
ORDER BY expiry, reason
"""


async def find(db: Database) -> list[Concern]:
    return [
        Concern(state="skipped", name=f"expiry.{expiry}", summary=str(Rows(*rows)), since=since)
        for expiry, since, *rows in await db.fetch(_CURRENT)
    ]
