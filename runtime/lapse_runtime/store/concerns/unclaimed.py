"""Remote actions whose firings wait, while no service runs any."""

from datetime import timedelta

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.concerns.concern import Concern

PATIENCE = timedelta(seconds=10)

_UNCLAIMED = """
SELECT name, since FROM lapse.definition, LATERAL (
    SELECT min(run_at) AS since FROM lapse.remote_offer
    WHERE action = name AND expires_at > now() - $1::interval
      AND EXISTS (SELECT FROM lapse.timer WHERE id = remote_offer.timer AND xmin = timer_version)
) offered
WHERE kind = 'action' AND fields -> 'remote' = 'true' AND since < now() - $1::interval
  AND fields -> 'enabled' IS DISTINCT FROM 'false'
  AND NOT EXISTS (SELECT FROM lapse.lease WHERE action = name)
  AND NOT EXISTS (SELECT FROM lapse.run WHERE ended_at > now() - $1::interval AND action = name
                                          AND outcome IN ('done', 'failed', 'parked'))
ORDER BY name
"""


async def find(db: Database) -> list[Concern]:
    return [
        Concern(
            state="unclaimed",
            name=name,
            summary="has firings waiting, and nobody is claiming them.",
            cause="Start the service that runs this remote action.",
            since=since,
        )
        for name, since in await db.fetch(_UNCLAIMED, PATIENCE)
    ]
