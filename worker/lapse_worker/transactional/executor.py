"""Running chunks whose effect commits with the claim, and so happens exactly once."""

import asyncio
from collections.abc import Awaitable

import asyncpg

from lapse_runtime.postgres import errors
from lapse_runtime.store.claims import Attempt
from lapse_schemas.hints import Key
from lapse_worker.dispatch.binding import TransactionalBinding
from lapse_worker.dispatch.capacity import LARGE, Slot
from lapse_worker.dispatch.due_queue import Chunk
from lapse_worker.dispatch.executor import CLAIM_SETTINGS, Executor, Resources
from lapse_worker.effects.database import Outbox
from lapse_worker.sources.rows import RowSource
from lapse_worker.transactional import blame
from lapse_worker.transactional.attempts import SAVEPOINTS, Redo
from lapse_worker.transactional.single_statement import SingleStatement
from lapse_worker.transactional.transaction import Transaction

# The receipt is sent after this many seconds even if the firing is still running, because the
# producer's scan of the backlog stops until it arrives.
EARLY_RECEIPT = 1.0


class Transactional(Executor):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._single_statement = SingleStatement(self._node, self._share)

    def room(self, binding: TransactionalBinding) -> int:
        if binding.runs_python_inside and not self._share.may_start_python():
            return 0
        room = self._share.room(binding.effect.batching, binding.policy.concurrency)
        return min(room, SAVEPOINTS) if self._stays_careful(binding) else room

    def run(self, binding: TransactionalBinding, chunk: Chunk) -> Awaitable[None]:
        """The slot is taken before this returns, so that no other source can count on it."""
        chunk.is_careful |= self._stays_careful(binding)
        batching, is_backlog = binding.effect.batching, chunk.lane == "backlog"
        slot = self._share.open(
            batching, len(chunk.keys), is_backlog=is_backlog, is_old=chunk.is_old
        )
        if binding.runs_python_inside:
            self._share.take_turn(slot)
        return self._run(binding, chunk, slot)

    def _stays_careful(self, binding: TransactionalBinding) -> bool:
        return self._share.fails_often and not binding.effect.takes_many

    async def _run(self, binding: TransactionalBinding, chunk: Chunk, slot: Slot) -> None:
        receipt = asyncio.get_running_loop().call_later(EARLY_RECEIPT, chunk.release)
        try:
            keys, source = chunk.keys, binding.source
            if isinstance(source, RowSource) and source.sql.can_change_directly and not chunk.most:
                keys = await self._single_statement.run(binding, source.sql, chunk, slot)
            attempts = await self._run_or_split(binding, chunk, slot, keys) if keys else []
        finally:
            receipt.cancel()
            self._share.close(slot)
        if isinstance(outbox := binding.effect, Outbox) and 0 < len(attempts) < LARGE:
            self._resources.hand_over(outbox.action, outbox.timers_added(attempts))
        await self.conclude(binding, attempts)

    async def _run_or_split(
        self, binding: TransactionalBinding, chunk: Chunk, slot: Slot, keys: list[Key]
    ) -> list[Attempt]:
        try:
            return await Transaction(self._resources, binding, chunk, slot).run(keys)
        except Redo as redo:
            others = [key for key in keys if key not in redo.alone]
            self._queue.put_back(chunk, list(redo.alone), most=1)
            self._queue.put_back(chunk, others, redo.most, carefully=redo.carefully)
            if redo.carefully:
                self._share.note_failure()
        except asyncpg.PostgresError as error:
            # No firing had started, so it is the server's fault, the definition's or a row's.
            if errors.is_contention(error):
                raise
            async with self._node.db.transaction() as session:
                await session.execute(CLAIM_SETTINGS)
                await blame.check_definition(session, binding)
            if len(keys) == 1:
                again = Transaction(self._resources, binding, chunk, slot)
                return await again.run(keys, doubts_row=True)
            self._queue.put_back(chunk, keys, max(1, len(keys) // 8))
        return []
