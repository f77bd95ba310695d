"""Keeping what operators are shown true, for things that no firing would bring to light."""

import time
from contextlib import suppress

import asyncpg

from lapse_runtime.fleet.node import Node
from lapse_runtime.store import failed_rows, health, history_index
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.failed_rows import FailedRow
from lapse_schemas.hints import SourceId

# Both jobs keep to about a twentieth of one connection's time.
REVIEW_SECONDS = 0.25  # of each pass, which comes every five
REST_FOR_EACH_SECOND = 20
REVIEWS_A_PASS = 50  # each plans several statements anew, which an idle server would feel


class ExpiryReview:
    """Finds expiries that a migration has broken, and failed rows that are no longer due."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._reviewed_at: dict[str, float] = {}
        self._places: dict[str, FailedRow | None] = {}
        self._broken: set[str] = set()

    async def run_once(self) -> None:
        """Those that have waited longest, and all broken ones, whose reports would lapse."""
        node, started = self._node, time.monotonic()
        expiries = node.catalog.expiries
        ours = [name for name in expiries if node.owns(SourceId("expiry", name))]
        for place, name in enumerate(sorted(ours, key=lambda name: self._reviewed_at.get(name, 0))):
            has_time = place < REVIEWS_A_PASS and time.monotonic() - started < REVIEW_SECONDS
            if has_time or name in self._broken:
                self._reviewed_at[name] = time.monotonic()
                # A table that is locked now is looked at again on a later pass.
                with suppress(asyncpg.PostgresError, TimeoutError):
                    await self._review(expiries[name])

    async def _review(self, sql: ExpirySql) -> None:
        node, name = self._node, sql.name
        if error := await health.fault_in_change(node.db, sql):
            self._broken.add(name)
            node.broken.report(SourceId("expiry", name), "review", error)
        else:
            self._broken.discard(name)
            node.broken.clear(SourceId("expiry", name), "review")
            self._places[name] = await failed_rows.review(node.db, sql, self._places.get(name))


async def index_history(node: Node) -> float | None:
    started = time.monotonic()
    if node.owns("pruning") and await history_index.keep_up(node.db):
        return max(1, REST_FOR_EACH_SECOND * (time.monotonic() - started))
    return None
