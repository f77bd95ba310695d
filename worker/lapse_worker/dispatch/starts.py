"""Recording which firings' Python code this worker has started inside a transaction.

If the code ends the process, the transaction leaves no trace. This record does, since it commits
on another connection first.
"""

import asyncio
import random
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager

from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal
from lapse_runtime.store import setbacks
from lapse_schemas.hints import Key, SourceId

# Seconds for which a claim waits for its record, before it gives way. Claims may hold all of a
# pooler's connections, and would then wait for each other until their heartbeats fell silent.
PATIENCE = 0.4


class Starts:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._ended: set[int] = set()
        self._has_ended = Signal()

    @contextmanager
    def noted(self, source: SourceId, rows: Sequence[Key]) -> Iterator[Awaitable[int | None]]:
        """Await what this gives, for the record's id, or None if writing it takes too long.

        The record is deleted after the block.
        """
        node, record = self._node, random.getrandbits(63)
        writing = asyncio.create_task(setbacks.note_start(node.db, record, node.name, source, rows))

        async def written() -> int | None:
            await asyncio.wait([writing], timeout=PATIENCE + 4 * node.db.quickest_round_trip)
            if not writing.done():
                return None
            writing.result()
            return record

        def end(_: object) -> None:
            if not writing.cancelled():
                writing.exception()  # so that asyncio does not log one that came too late
            self._ended.add(record)
            self._has_ended.wake()

        try:
            yield written()
        finally:
            if writing.done():
                end(writing)
            else:  # a pooler cannot cancel a statement that is in its queue
                writing.add_done_callback(end)

    async def forget_ended(self) -> None:
        """Wait for records to delete, and delete them. Until then other workers avoid the rows."""
        if not self._ended:
            await self._has_ended.wait()
        await self.flush()

    async def flush(self) -> None:
        if ended := list(self._ended):
            await setbacks.forget_starts(self._node.db, ended)
            self._ended.difference_update(ended)
