"""The quickest way to expire rows: one guarded statement, with no locking pass before it.

It is a bet that nothing is special about the batch. At a locked row, a bad row or a renewal it
rolls back, and the careful way takes over for a while.
"""

import time

import asyncpg

from lapse_runtime import metrics
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import local_settings
from lapse_runtime.store import catalog_lock
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas.hints import Key
from lapse_schemas.units import from_micros
from lapse_worker.dispatch.binding import TransactionalJob
from lapse_worker.dispatch.due_queue import Chunk
from lapse_worker.dispatch.executor import CLAIM_SETTINGS
from lapse_worker.pace import Pace
from lapse_worker.turnstile import Turnstile

_SETTINGS = CLAIM_SETTINGS + local_settings(lock_timeout="'5ms'", statement_timeout="'1s'")
MOST_BATCHES_TO_SIT_OUT = 64


class _NotPlain(Exception):
    pass


class Direct:
    def __init__(self, node: Node, turnstile: Turnstile) -> None:
        self._node = node
        self._turnstile = turnstile
        self._sit_out = 0
        self._penalty = 0

    async def run(
        self, job: TransactionalJob, sql: ExpirySql, chunk: Chunk, pace: Pace
    ) -> list[Key]:
        """Return the keys that it did not change."""
        if self._sit_out:
            self._sit_out -= 1
            return chunk.keys
        node, dues = self._node, sorted(chunk.dues)
        statement, keys = sql.change_directly, chunk.keys
        if sql.key_type == "bigint" and (ends := _dense_range(chunk, dues)):
            statement, keys = sql.change_range_directly, ends
        opened, started = time.monotonic(), node.clock.micros()
        try:
            async with node.db.transaction() as session:
                await catalog_lock.enter(session, _SETTINGS + sql.planning, job.revision)
                sent = time.monotonic()
                [(size, changed, stands)] = await session.connection.fetch(
                    statement,
                    *(keys, node.name, from_micros(dues[0]), from_micros(dues[-1]), len(dues)),
                )
                if not stands:
                    raise _NotPlain
                took = time.monotonic() - sent
                self._turnstile.end_turn(chunk)
        except (_NotPlain, asyncpg.PostgresError) as error:
            if errors.is_outage(error):
                raise
            self._sit_out = self._penalty
            self._penalty = min(2 * self._penalty + 1, MOST_BATCHES_TO_SIT_OUT)
            return chunk.keys
        self._penalty //= 2
        if size:
            source = str(job.id)
            pace.observe(size, took, sent - opened)
            metrics.OUTCOMES.labels(source, "done").inc(size)
            metrics.LATENESS.observe(source, started, dues[-size:])
            metrics.CLAIM_SECONDS.labels(source).observe(time.monotonic() - opened)
        return [] if size >= len(chunk.keys) else list(set(chunk.keys).difference(changed or ()))


def _dense_range(chunk: Chunk, dues: list[int]) -> list[Key] | None:
    """The first and last key, if reading all that lies between beats looking each one up.

    A walk reads rows with one deadline in key order, so the range holds no other batch's rows.
    """
    first, last = chunk.keys[0], chunk.keys[-1]
    is_one_run = chunk.lane != "fresh" and dues[0] == dues[-1]
    return [first, last] if is_one_run and 0 < int(last) - int(first) < 3 * len(dues) else None
