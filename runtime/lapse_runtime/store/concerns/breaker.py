"""Expiries that have paused themselves."""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.concerns.concern import Concern

_TRIPPED = """
SELECT name, tripped_at, coalesce(fields ->> 'pause_above', 'allowed')
FROM lapse.breaker JOIN lapse.definition ON (kind, name) = ('expiry', expiry)
WHERE tripped_at IS NOT NULL AND (fields ? 'pause_above' OR fields ? 'enabled') ORDER BY name
"""


async def find(db: Database) -> list[Concern]:
    return [
        Concern(
            state="tripped",
            name=f"expiry.{name}",
            summary=f"has paused itself, because more rows than {limit} fell due. Mend those that "
            f"should not fire. `lapse resume {name}` then fires all that are still due.",
            since=since,
        )
        for name, since, limit in await db.fetch(_TRIPPED)
    ]
