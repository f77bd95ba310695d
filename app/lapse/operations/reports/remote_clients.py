"""Who runs remote actions. Clients do not register, so they are known by their work."""

from collections import defaultdict
from datetime import datetime

from pydantic import BaseModel

from lapse.operations.paging import browse
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import health

MOST_SHOWN = 20  # of one action

_RECENT = """
SELECT action, worker, max(ended_at) FROM (
    SELECT action, worker, outcome, ended_at FROM lapse.run
    WHERE ended_at > now() - interval '1 hour' ORDER BY ended_at DESC LIMIT 20000
) recent
WHERE action = ANY ($1) AND outcome IN ('done', 'failed', 'parked')
  AND worker !~ '^(worker|standalone)-.+-[0-9a-f]{4}$'  -- Lapse's own, which expire the rows
GROUP BY action, worker ORDER BY 3 DESC
"""


class Client(BaseModel):
    name: str
    running: int = 0
    last_at: datetime | None = None  # when it last ended a firing


async def remote_clients(db: Database, actions: list[str]) -> dict[str, list[Client]]:
    """Those that hold firings now, and then those in the newest history."""
    found: dict[str, dict[str, Client]] = defaultdict(dict)
    for each in await health.running(db):
        found[each.action][each.worker] = Client(name=each.worker, running=each.count)
    for action, name, last_at in await browse(db, _RECENT, actions) if actions else ():
        found[action].setdefault(name, Client(name=name)).last_at = last_at
    return {action: list(found[action].values())[:MOST_SHOWN] for action in actions}
