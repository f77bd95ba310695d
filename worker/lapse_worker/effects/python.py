"""Effects that are a user's Python handler."""

from collections.abc import Sequence

from lapse_runtime.store.claims import Claim
from lapse_worker.effects import Batching, Inside, Outside
from lapse_worker.handlers.app import Handler, is_async
from lapse_worker.handlers.calling import awaitable
from lapse_worker.transactional.guest import Guest, LentConnection

ASYNC_CONCURRENCY = 1_000
THREAD_CONCURRENCY = 32


class TransactionalHandler(Inside):
    batching = Batching(most=1_000, seconds=0.07, at_once=3)
    takes_many = False
    runs_python = True

    def __init__(self, action: str, handler: Handler) -> None:
        self._action = action
        self._function = handler.function
        if size := handler.batch:
            # How long a list may take is for its handler to say, with `batch` and `timeout`.
            self.batching = Batching(most=size, least=size)
            self.takes_many = self.is_batch_handler = True

    async def run(self, guest: Guest, claims: Sequence[Claim]) -> object:
        firings, db = [claim.firing(self._action) for claim in claims], LentConnection(guest)
        try:
            return await self._function(firings if self.takes_many else firings[0], db)
        finally:
            db.take_back()


def leased(action: str, handler: Handler) -> Outside:
    function = awaitable(handler.function)

    async def run_one(claims: Sequence[Claim]) -> Sequence[object]:
        return [await function(claims[0].firing(action))]

    async def run_list(claims: Sequence[Claim]) -> Sequence[object]:
        return [await function([claim.firing(action) for claim in claims])] * len(claims)

    concurrency = ASYNC_CONCURRENCY if is_async(handler.function) else THREAD_CONCURRENCY
    if handler.batch:
        return Outside(run_list, max(ASYNC_CONCURRENCY, handler.batch), handler.batch)
    return Outside(run_one, concurrency)
