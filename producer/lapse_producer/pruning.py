"""Deleting what has been kept long enough."""

from datetime import timedelta

from lapse_runtime.fleet.node import Node
from lapse_runtime.store import expiry_memory, left_alone, pruning, undo_copies

# A reminder is remembered this much beyond `too_late`, so that no claim under way can repeat it.
_MARGIN = timedelta(minutes=1)
FIRINGS_REMEMBERED = timedelta(days=7)  # at least; a longer history makes this as long


async def prune(node: Node) -> float | None:
    if not node.owns("pruning"):
        return 1
    db, catalog, retention = node.db, node.catalog, node.settings.history_retention
    await pruning.history(db, retention)
    await pruning.fired(db, max(retention, FIRINGS_REMEMBERED))
    for name, sql in catalog.expiries.items():
        if sql.expiry.too_late:
            age = sql.expiry.offset + sql.expiry.too_late + _MARGIN
            await pruning.marks(db, name, age, catalog.revision)
    await pruning.leftovers(db)
    await undo_copies.prune(db)
    await expiry_memory.age_out(db)
    await left_alone.recount(db, catalog)
    return min(30, max(1, retention.total_seconds() / 4))
