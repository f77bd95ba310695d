"""The channel of `lapse standalone`: both ends in one process."""

import asyncio

from lapse_runtime.channel import Assigned, Deliver
from lapse_runtime.fleet.peer import Peer


class MemoryChannel:
    def __init__(self) -> None:
        self._messages: asyncio.Queue[bytes] = asyncio.Queue()

    async def run(self) -> None:
        """There is no connection to keep."""

    def must_bypass(self, worker: Peer) -> bool:
        return False

    def send(self, worker: Peer | None, message: bytes, *, bypassing: bool) -> None:
        self._messages.put_nowait(message)

    async def receive(self, deliver: Deliver, assigned: Assigned) -> None:
        assigned([0])
        while True:
            deliver(await self._messages.get())
