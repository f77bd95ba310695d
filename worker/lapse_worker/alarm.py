"""`asyncio.timeout` for many short blocks in a row, which here share one timer.

A timer for each block would cost a tenth of a quick transactional firing.
"""

import asyncio
from typing import Self


class Alarm:
    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task
        self.rang = False
        self._task = task
        self._loop = task.get_loop()
        self._deadline: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = 0.0
        self._cancelling = 0

    def after(self, seconds: float) -> Self:
        self.rang, self._deadline = False, self._loop.time() + seconds
        if not self._timer or self._rings_at > self._deadline:
            self.close()
            self._wind(self._deadline)
        return self

    def __enter__(self) -> None:
        self._cancelling = self._task.cancelling()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._deadline = None
        is_only_ours = self.rang and self._task.uncancel() <= self._cancelling
        if is_only_ours and kind is asyncio.CancelledError:
            raise TimeoutError

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _wind(self, rings_at: float) -> None:
        self._rings_at, self._timer = rings_at, self._loop.call_at(rings_at, self._check)

    def _check(self) -> None:
        self._timer = None
        if self._deadline is None:
            return
        if self._loop.time() < self._deadline:  # it was set for an earlier block
            self._wind(self._deadline)
        else:
            self.rang = True
            self._task.cancel()
