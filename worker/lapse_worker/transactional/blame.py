"""Deciding by experiment whether a failure is a firing's own, and so uses up an attempt."""

import asyncpg

from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.logs import Throttle, log
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import setbacks
from lapse_runtime.store.claims import Attempt
from lapse_worker.dispatch.binding import TransactionalBinding
from lapse_worker.dispatch.executor import Broken, Resources
from lapse_worker.sources import Claimed
from lapse_worker.transactional import lock_waits
from lapse_worker.transactional.attempts import Outcomes

DOUBTFUL_PAUSE = 0.2  # of the whole source, so that one whose firings all fail takes little time
_throttle = Throttle(10)


async def check_definition(session: Session, binding: TransactionalBinding) -> None:
    """Run the definition's statements on no rows, and raise Broken if they fail even so."""
    trial = session.connection.transaction()
    await trial.start()
    try:
        await binding.source.probe(session)
        await binding.effect.probe(session)
    except asyncpg.PostgresError as error:
        if errors.is_contention(error) or errors.is_outage(error):
            raise
        raise Broken(errors.error_text(error)) from error
    await trial.rollback()


async def set_back(
    session: Session,
    resources: Resources,
    binding: TransactionalBinding,
    claimed: Claimed,
    outcomes: Outcomes,
) -> None:
    """Take the failures that are not their firings' own out of `outcomes`, and note setbacks."""
    for attempt in outcomes.locked_out:
        await _wait_for_lock(session, binding, claimed, attempt)
    if not outcomes.has_failures or any(each.outcome == "done" for each in outcomes.attempts):
        return
    doubtful = [each for each in outcomes.attempts if _looks_broken(each)]
    if doubtful:
        await check_definition(session, binding)
    # The statements are sound, yet a function or trigger that they call may fail for everyone.
    for attempt in () if binding.effect.runs_python else doubtful:
        claim, error = attempt.claim, attempt.error or ""
        last = claimed.setbacks.get(str(claim.row))
        if last and await setbacks.has_succeeded_since(session, claim.source, last.since):
            continue
        outcomes.attempts.remove(attempt)
        pause = lock_waits.pause_after(last.times + 1 if last else 1, 0)
        await setbacks.note(session, binding.id, [claim.row], "broken", error, pause=pause)
        resources.node.broken.report(binding.id, "claim", f"{error} (for the key {claim.key!r})")
        resources.pause(DOUBTFUL_PAUSE)


def _looks_broken(attempt: Attempt) -> bool:
    error = attempt.result
    is_new = not attempt.claim.failures  # one that has been blamed before stays so
    return is_new and isinstance(error, asyncpg.PostgresError) and errors.is_definition_fault(error)


async def _wait_for_lock(
    session: Session, binding: TransactionalBinding, claimed: Claimed, attempt: Attempt
) -> None:
    claim, last = attempt.claim, claimed.setbacks.get(str(attempt.claim.row))
    took = (attempt.ended - attempt.started) / SECOND - lock_waits.longest_wait(last)
    times, took = (last.times + 1, max(took, last.took)) if last else (1, max(took, 0))
    if isinstance(attempt.result, lock_waits.Stalled):
        took = 0  # it was idle, so no work is undone
    pause = lock_waits.pause_after(times, took)
    # Such as: while updating tuple (0,1) in relation "account". The rest may quote a row.
    place = (getattr(attempt.result, "context", None) or "").partition("\n")[0]
    cause = f"It gave way {place}" if place.startswith("while ") else attempt.error or ""
    await setbacks.note(session, binding.id, [claim.row], "locked", cause, took=took, pause=pause)
    if (times > 2 or pause > 1) and _throttle.allows(binding.id):
        source, seconds = str(binding.id), round(pause, 1)
        log.warning("waiting for a lock", source=source, key=claim.key, times=times, pause=seconds)
