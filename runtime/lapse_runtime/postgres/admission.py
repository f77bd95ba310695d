"""Who may take a connection now, and who waits for one that is already open.

A pool opens a connection for everyone who finds none idle. But a new one costs as much as dozens of
transactions, until its statements are prepared, so a burst would be slowest just when it matters.
Without this, a fleet that meets its load opens all of its connections, and is seconds late.
"""

import asyncio
from collections import deque
from collections.abc import Callable

OPENED_AT_ONCE = 3


class Admission:
    def __init__(self, open_now: Callable[[], int], most: int, pause: Callable[[], float]) -> None:
        """While any wait, one more is let in after each `pause`, to open a connection.

        If none has left meanwhile, waiting is in vain, and twice as many are let in each time.
        """
        self._open_now = open_now
        self._most = most
        self._pause = pause
        self._inside = 0
        self._step = 1
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._widening: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> None:
        is_free = self._inside < OPENED_AT_ONCE or self._inside < self._open_now()
        if is_free and not self._waiting:
            self._inside += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._widen_later()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # its turn had come
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._inside -= 1
        self._step = 1
        self._let_next_in()

    def _let_next_in(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).cancelled():
                self._inside += 1
                turn.set_result(None)
                return

    def _widen_later(self) -> None:
        if self._waiting and not self._widening:
            self._widening = asyncio.get_running_loop().call_later(self._pause(), self._widen)

    def _widen(self) -> None:
        self._widening = None
        for _ in range(min(self._step, self._most - self._inside)):
            self._let_next_in()
        self._step = min(2 * self._step, self._most)
        self._widen_later()
