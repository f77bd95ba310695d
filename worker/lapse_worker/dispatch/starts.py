"""Recording which firings' Python code this worker has started inside a transaction.

If the code ends the process, the transaction leaves no trace. This record does, since it commits
on another connection first.
"""

import random
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager

from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal
from lapse_runtime.store import setbacks
from lapse_schemas.hints import Key, SourceId


class Starts:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._ended: set[int] = set()
        self._has_ended = Signal()

    @contextmanager
    def noted(self, source: SourceId, rows: Sequence[Key]) -> Iterator[Awaitable[int]]:
        """Await what this gives, for the record's id. The record is deleted after the block."""
        node, record = self._node, random.getrandbits(63)

        async def note() -> int:
            await setbacks.note_start(node.db, record, node.name, source, rows)
            return record

        try:
            yield note()
        finally:
            self._ended.add(record)
            self._has_ended.wake()

    async def forget_ended(self) -> None:
        """Wait for records to delete, and delete them. Until then other workers avoid the rows."""
        if not self._ended:
            await self._has_ended.wait()
        await self.flush()

    async def flush(self) -> None:
        if ended := list(self._ended):
            await setbacks.forget_starts(self._node.db, ended)
            self._ended.difference_update(ended)
