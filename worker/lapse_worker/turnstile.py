"""Lets a few chunks run at a time, in the order that they came."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from lapse_runtime.loops import Signal
from lapse_worker.dispatch.due_queue import Chunk

STALL = 0.1  # a chunk that takes longer no longer holds up the others


class Turnstile:
    def __init__(self, at_once: Callable[[], int]) -> None:
        self._at_once = at_once
        self._running: set[Chunk] = set()
        self._queue = asyncio.Lock()
        self._ended = Signal()

    @asynccontextmanager
    async def turn(self, chunk: Chunk) -> AsyncIterator[None]:
        async with self._queue:
            while len(self._running) >= self._at_once():
                await self._ended.wait()
        self._running.add(chunk)
        stall = asyncio.get_running_loop().call_later(STALL, self.end_turn, chunk)
        try:
            yield
        finally:
            stall.cancel()
            self.end_turn(chunk)

    def end_turn(self, chunk: Chunk) -> None:
        self._running.discard(chunk)
        self._ended.wake()
