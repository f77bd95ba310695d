"""The steps of one attempt: claim it, run it, and report it if it failed."""

import logging
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import asyncpg

from lapse import drivers
from lapse.service.jobs import Jobs
from lapse_runtime import tracing
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Database
from lapse_schemas import payloads
from lapse_schemas.firing import Firing, GiveUp, RetryAfter, Veto
from lapse_worker.handlers.calling import LONGEST_RETRY_AFTER, cancellations, is_our_cancellation

log = logging.getLogger("lapse")


async def claim(db: Database, action: str, most: int, worker: str) -> list[asyncpg.Record]:
    async with db.transaction() as session:
        return await session.fetch("SELECT * FROM lapse.claim($1, $2, $3)", action, most, worker)


async def run(jobs: Jobs, action: str, row: asyncpg.Record) -> BaseException | None:
    """Return what made the attempt fail. Otherwise it has finished, and committed."""
    earlier = cancellations()
    try:
        firing = Firing(
            *(row["firing_id"], row["key"], row["due_at"], row["attempt"]),
            *(payloads.decode_for_handler(row["payload"]), action, row["origin"], row["source"]),
        )
        traced = tracing.is_on() and [SimpleNamespace(**row)]
        with tracing.attempt_spans(action, traced) if traced else nullcontext():
            await jobs.attempt(jobs.handlers[action], firing, row["token"])
    except BaseException as error:
        if is_our_cancellation(error, earlier):
            raise
        if not isinstance(error, Veto):
            log.error("%s failed for %.200r", action, row["key"], exc_info=error)
        return error
    return None


async def report(db: Database, token: str, failure: BaseException) -> None:
    """Safe even if the attempt did commit, as when the reply to COMMIT was lost."""
    text, wait = errors.error_text(failure), None
    if said := drivers.server_report(failure):  # an ORM's own text quotes parameters and rows
        text = f"{type(failure).__name__}: {said.message}"
    if isinstance(failure, RetryAfter):
        wait = timedelta(seconds=min(LONGEST_RETRY_AFTER, max(0, failure.seconds)))
    async with db.transaction() as session:
        if isinstance(failure, Veto):
            await session.execute("SELECT lapse.veto($1, $2)", token, text)
        else:
            retry = not isinstance(failure, GiveUp)
            await session.execute("SELECT lapse.fail($1, $2, $3, $4)", token, text, retry, wait)
