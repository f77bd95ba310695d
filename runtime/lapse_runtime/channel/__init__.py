"""How hints travel from producers to workers. A channel may lose or repeat them."""

from collections.abc import Callable
from typing import Protocol

Deliver = Callable[[bytes], None]
Assigned = Callable[[list[int]], None]


class Outlet(Protocol):
    async def run(self) -> None: ...

    def send(self, partition: int | None, message: bytes) -> None:
        """Queue a message for a partition, or for any. Never waits."""

    def problem(self) -> str | None: ...


class Inlet(Protocol):
    async def receive(self, deliver: Deliver, assigned: Assigned) -> None:
        """Deliver messages until cancelled, and say which partitions they come from."""

    def problem(self) -> str | None: ...
