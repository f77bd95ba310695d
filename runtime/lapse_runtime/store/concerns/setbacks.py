"""Firings that keep being set back, and definitions that hold up themselves or others."""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.concerns.concern import Concern
from lapse_runtime.store.setbacks import DEATHS_TO_ISOLATE

# A setback outlives its firing if that is cancelled, so only those that are still renewed count.
_SET_BACK = f"""
SELECT source, state, count(*), min(since), min(cause), min(coalesce(key, row))
FROM (SELECT * FROM lapse.setback
      WHERE until > now() - interval '40s'
        AND (state = 'locked' AND since < now() - interval '2s'
             OR state = 'suspect' AND deaths >= {DEATHS_TO_ISOLATE})
      LIMIT 10000) setback
LEFT JOIN LATERAL (
    SELECT key FROM lapse.timer
    WHERE id = CASE WHEN setback.source LIKE 'action.%' THEN row::bigint END
) timer ON true
WHERE key IS NOT NULL OR source LIKE 'expiry.%'
GROUP BY source, state ORDER BY source, state
"""
_SLOW = "SELECT subject, error, since FROM lapse.reported WHERE state = 'slow'"
_STATES = {
    "locked": ("waiting", "waiting for a lock"),
    "suspect": ("suspect", "suspected of ending its worker's process"),
}


async def find(db: Database) -> list[Concern]:
    concerns = [
        Concern(state="slow", name=subject, summary="is slow", cause=error, since=since)
        for subject, error, since in await db.fetch(_SLOW)
    ]
    for source, state, count, since, cause, key in await db.fetch(_SET_BACK):
        shown, predicament = _STATES[state]
        others = f" and {count - 1:,} more" if count > 1 else ""
        summary = f"has {key!r}{others} {predicament}"
        concerns.append(
            Concern(state=shown, name=source, summary=summary, cause=cause, since=since)
        )
    return concerns
