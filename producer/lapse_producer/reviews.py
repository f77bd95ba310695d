"""Keeping what operators are shown true, for things that no firing would bring to light."""

import time
from contextlib import suppress

import asyncpg

from lapse_runtime.fleet.node import Node
from lapse_runtime.store import failed_rows, health, history_index
from lapse_runtime.store.failed_rows import FailedRow
from lapse_schemas.hints import SourceId

REST_FOR_EACH_SECOND = 20  # of work, so that these take a twentieth of one connection's time


class ExpiryReview:
    """Finds expiries that a migration has broken, and failed rows that are no longer due."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._places: dict[str, FailedRow | None] = {}

    async def run_once(self) -> None:
        node = self._node
        for name, sql in node.catalog.expiries.items():
            if not node.owns(source := SourceId("expiry", name)):
                continue
            # A table that is locked now is looked at again on the next pass.
            with suppress(asyncpg.PostgresError, TimeoutError):
                if error := await health.fault_in_change(node.db, sql):
                    node.broken.report(source, "review", error)
                    continue
                node.broken.clear(source, "review")
                self._places[name] = await failed_rows.review(node.db, sql, self._places.get(name))


async def index_history(node: Node) -> float | None:
    started = time.monotonic()
    if node.owns("pruning") and await history_index.keep_up(node.db):
        return max(1, REST_FOR_EACH_SECOND * (time.monotonic() - started))
    return None
