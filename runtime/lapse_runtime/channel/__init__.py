"""How hints travel from producers to workers. A channel may lose or repeat them."""

from collections.abc import Callable
from typing import Protocol

from lapse_runtime.fleet.peer import Peer

Deliver = Callable[[bytes], None]
Assigned = Callable[[list[int]], None]


class Outlet(Protocol):
    async def run(self) -> None: ...

    def must_bypass(self, worker: Peer) -> bool:
        """Whether Kafka is known not to get hints to this worker."""

    def send(self, worker: Peer | None, message: bytes, *, bypassing: bool) -> None:
        """Queue a message for a worker, or for any that may come. Never waits."""


class Inlet(Protocol):
    async def receive(self, deliver: Deliver, assigned: Assigned) -> None:
        """Deliver messages until cancelled, and say which partitions they come from."""
