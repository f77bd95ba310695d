"""PostgreSQL's clock, carried forward on this process's monotonic one."""

import time
from collections import deque
from datetime import datetime

from lapse_schemas.units import from_micros, to_micros

SECOND = 1_000_000


class Clock:
    """Never ahead of the server, and behind it by about the quickest recent reply."""

    def __init__(self) -> None:
        self._offsets: deque[int] = deque(maxlen=10)
        self._offset = 0

    def observe(self, server_time: datetime) -> None:
        self._offsets.append(to_micros(server_time) - time.monotonic_ns() // 1000)
        self._offset = max(self._offsets)

    def micros(self) -> int:
        return time.monotonic_ns() // 1000 + self._offset

    def now(self) -> datetime:
        return from_micros(self.micros())
