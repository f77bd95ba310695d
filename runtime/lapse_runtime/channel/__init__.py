"""How hints travel from producers to workers. A channel may lose or repeat them."""

from collections.abc import Callable
from typing import Protocol

Finished = Callable[[], None]
Deliver = Callable[[bytes, Finished], None]
Assigned = Callable[[list[int]], None]


class Outlet(Protocol):
    async def run(self) -> None: ...

    def send(self, partition: int | None, message: bytes) -> None:
        """Queue a message for a partition, or for any. Never waits."""

    def problem(self) -> str | None: ...


class Inlet(Protocol):
    async def receive(self, deliver: Deliver, assigned: Assigned) -> None:
        """Deliver messages until cancelled, each with a function to call when it is dealt with."""

    def problem(self) -> str | None: ...
