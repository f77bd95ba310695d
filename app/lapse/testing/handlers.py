"""Running one handler in a test, with no definitions and no claim."""

import uuid
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

import asyncpg

from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas import limits
from lapse_schemas.errors import NotFound, did_you_mean
from lapse_worker.handlers.app import App
from lapse_worker.handlers.calling import awaitable, judge
from lapse_worker.handlers.hooks import Hooks


async def fire(
    app: App,
    action: str,
    *,
    key: str = "test",
    payload: Any = None,
    due_at: datetime | None = None,
    attempt: int = 1,
    db: asyncpg.Connection[Any] | None = None,
    lifespan: bool = True,
) -> Any:
    """Make one attempt as a worker would, with the lifespan and hooks, and return its result.

    What the handler raises is raised here. A transactional one needs `db`, and runs in a
    transaction of its own, which is a savepoint if the test has already opened one. Pass
    `lifespan=False` to keep stand-ins that the test has put on `app.state`.
    """
    if not (handler := app.handlers.get(action)):
        raise NotFound(f"The app has no action {action!r}.{did_you_mean(action, app.handlers)}")
    if handler.transactional and not db:
        raise TypeError(f"{action!r} is transactional. Pass db=, an asyncpg connection.")
    as_json = limits.encode_payload({} if payload is None else payload, decimals_as_text=True)
    due_at = due_at or datetime.now(UTC)
    claim = Claim(0, str(uuid.uuid4()), key, due_at, as_json, "timer", action, attempt, attempt - 1)
    firing, hooks = claim.firing(action), Hooks(app, action)
    given = [firing] if handler.batch else firing
    async with app.lifespan() if lifespan else nullcontext():
        try:
            await hooks.before(claim)
            if db and handler.transactional:
                async with db.transaction():
                    result = await handler.function(given, db)
                    await db.execute("SELECT")  # fails if the handler swallowed an SQL error
            else:
                result = await awaitable(handler.function)(given)
        except Exception as error:
            await hooks.after([judge(claim, error, handler.options, 0, 0)])
            raise
        await hooks.after([Attempt(claim, "done", 0, 0, result=result)])
        return result
