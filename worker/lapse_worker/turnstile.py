"""Lets a few batches run at a time, in the order that they came."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from lapse_runtime.loops import Signal

STALL = 0.1  # a batch that takes longer no longer holds up the others


class Turnstile:
    def __init__(self, at_once: Callable[[], int]) -> None:
        self._at_once = at_once
        self._running: set[object] = set()
        self._queue = asyncio.Lock()
        self._ended = Signal()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._queue:
            while len(self._running) >= self._at_once():
                await self._ended.wait()
        self._running.add(batch := object())
        stall = asyncio.get_running_loop().call_later(STALL, self._end, batch)
        try:
            yield
        finally:
            stall.cancel()
            self._end(batch)

    def _end(self, batch: object) -> None:
        self._running.discard(batch)
        self._ended.wake()
