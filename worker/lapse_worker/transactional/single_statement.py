"""The quickest way to expire rows: one guarded statement, with no locking pass before it.

It assumes that nothing is special about the batch. At a locked row, a bad row, a renewal or a row
that has come back, it rolls back, and the rows are locked and read first for a while.
"""

import time

import asyncpg

from lapse_runtime import metrics
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import local_settings
from lapse_runtime.store import breaker, catalog_lock
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas.hints import Key
from lapse_schemas.units import from_micros
from lapse_worker.dispatch.binding import TransactionalBinding
from lapse_worker.dispatch.capacity import Share, Slot
from lapse_worker.dispatch.due_queue import Chunk
from lapse_worker.dispatch.executor import CLAIM_SETTINGS
from lapse_worker.transactional.guest import CHECK_DEFERRED, reset_statements

_SETTINGS = CLAIM_SETTINGS + local_settings(lock_timeout="'5ms'", statement_timeout="'1s'")
MOST_BATCHES_TO_SIT_OUT = 64


class _NotPlain(Exception):
    pass


class SingleStatement:
    def __init__(self, node: Node, share: Share) -> None:
        self._node = node
        self._share = share
        self._sit_out = 0
        self._penalty = 0

    async def run(
        self, binding: TransactionalBinding, sql: ExpirySql, chunk: Chunk, slot: Slot
    ) -> list[Key]:
        """Return the keys that it did not change."""
        if self._sit_out:
            self._sit_out -= 1
            return chunk.keys
        node, dues = self._node, sorted(chunk.dues)
        hinted = from_micros(dues[0]), from_micros(dues[-1])
        statement, keys = sql.change_directly, chunk.keys
        if sql.key_type == "bigint" and (ends := _dense_range(chunk)):
            statement, keys = sql.change_range_directly, ends
        opened, started = time.monotonic(), node.clock.micros()
        try:
            async with node.db.transaction() as session:
                settings = _SETTINGS + sql.planning + sql.change_settings
                await catalog_lock.enter(session, settings, binding.revision)
                sent = time.monotonic()
                [(size, changed, stands)] = await session.connection.fetch(
                    statement, keys, node.name, *hinted, len(dues)
                )
                if not stands:
                    raise _NotPlain
                took = time.monotonic() - sent
                await breaker.add(session, sql, size)
                self._share.commit(slot)
                await session.connection.execute(CHECK_DEFERRED + reset_statements(node.name))
        except _NotPlain, asyncpg.PostgresError:
            self._sit_out = self._penalty
            self._penalty = min(2 * self._penalty + 1, MOST_BATCHES_TO_SIT_OUT)
            return chunk.keys
        self._penalty //= 2
        if size:
            source = str(binding.id)
            node.broken.clear(binding.id, "claim")
            self._share.observe(slot, size, took)
            self._share.resize(binding.effect.batching, size, took)
            metrics.OUTCOMES.labels(source, "done").inc(size)
            metrics.LATENESS.observe(source, started, sql.late_from(dues[-size:], started))
            metrics.CLAIM_SECONDS.labels(source).observe(time.monotonic() - opened)
        return [] if size >= len(chunk.keys) else list(set(chunk.keys).difference(changed or ()))


def _dense_range(chunk: Chunk) -> list[Key] | None:
    """The lowest, highest, first and last key, if reading a range beats looking each one up.

    Only a walk's pages qualify, since they hold every row between two places in the scan's order.
    """
    keys = chunk.keys
    if chunk.lane == "fresh" or not 0 < int(high := max(keys)) - int(low := min(keys)) < 3 * len(
        keys
    ):
        return None
    return [low, high, keys[0], keys[-1]]
