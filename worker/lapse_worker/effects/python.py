"""Effects that are a user's Python handler."""

from collections.abc import Sequence

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claims import Claim
from lapse_worker.effects import Inside, Outside
from lapse_worker.handlers.app import Handler, is_async
from lapse_worker.handlers.calling import awaitable

SAVEPOINTS = 60  # past 64 in one transaction, every other session's reads slow down
JOURNALED = 150  # firings in a transaction that does without them
ASYNC_CONCURRENCY = 1_000
THREAD_CONCURRENCY = 32


def transactional(action: str, handler: Handler) -> Inside:
    function = handler.function

    async def run_one(session: Session, claims: Sequence[Claim]) -> object:
        return await function(claims[0].firing(action), session.connection)

    async def run_list(session: Session, claims: Sequence[Claim]) -> object:
        return await function([claim.firing(action) for claim in claims], session.connection)

    if handler.batch:
        return Inside(run_list, "python", handler.batch)
    return Inside(run_one, "python", JOURNALED, takes_many=False)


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
