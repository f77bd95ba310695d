"""Running firings that were under way at two deaths of a process, one at a time."""

import asyncio
from collections.abc import Callable, Hashable
from typing import NoReturn

from lapse_runtime.loops import Signal

Start = Callable[[], "asyncio.Task[None] | None"]


class Suspects:
    """If the process dies again, only one of them was running, and that one is at fault."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, tuple[Start, float | None]] = {}
        self._added = Signal()

    def add(self, firing: Hashable, start: Start, probation: float | None) -> None:
        """The next may start when this one ends, or has run for `probation` seconds."""
        self._waiting.setdefault(firing, (start, probation))
        self._added.wake()

    async def run(self) -> NoReturn:
        while True:
            await self._added.wait()
            while self._waiting:
                start, probation = self._waiting.pop(next(iter(self._waiting)))
                if task := start():
                    await asyncio.wait([task], timeout=probation)
