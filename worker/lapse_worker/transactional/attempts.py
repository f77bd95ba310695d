"""Running claimed firings inside their transaction, in one of two ways.

The *quick* way runs them all with no savepoint, and checks deferred constraints once at the end. If
anything goes wrong, the whole transaction is undone and its firings run again the *careful* way:
each under a savepoint, so that its fate is its own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import asyncpg

from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres import errors
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.hints import Key
from lapse_schemas.units import MICROSECOND
from lapse_worker.dispatch.binding import TransactionalBinding
from lapse_worker.dispatch.executor import CLAIM_SETTINGS
from lapse_worker.handlers.calling import cancellations, is_our_cancellation, judge, timed_out
from lapse_worker.handlers.watchdog import Activity
from lapse_worker.sources import Claimed, Moved
from lapse_worker.transactional.guest import CHECK_DEFERRED, CannotShare, Guest

DEFAULT_TIMEOUT = timedelta(minutes=5)
SAVEPOINTS = 60  # past 64 in one transaction, every other session's reads slow down
# Seconds. A firing that takes longer must have a transaction of its own, and a long one's place.
LONG_FIRING = 0.25
LONG_BATCH = 0.6  # a quick batch that takes longer is undone and split
ALLOWED_ROUND_TRIPS = 40  # on top of that
CAREFUL_BUDGET = SECOND // 10  # after this, firings that have not started wait for the next batch

_SAVE = "SAVEPOINT lapse_firing;"
_RELEASE = "RELEASE lapse_firing;"
_UNDO = "ROLLBACK TO lapse_firing"
# Rolling the check back leaves the constraints deferred for the next firing.
_TRY_CHECK = f"SAVEPOINT lapse_check; {CHECK_DEFERRED} ROLLBACK TO lapse_check;"
_SWALLOWED = (
    "The handler caught an SQL error and went on, but the error had undone its work. "
    "Let it raise, or wrap the statement in `async with db.transaction()`."
)


class Redo(Exception):
    """Undo the transaction, and run its keys again, `most` at a time."""

    def __init__(self, most: int, *, carefully: bool, alone: Sequence[Key] = ()) -> None:
        self.most = max(1, most)
        self.carefully = carefully
        self.alone = alone  # keys that are known to need a transaction each


class _NeedsItsOwn(Exception):
    """A firing needs a transaction of its own, or a place among the long ones."""


@dataclass
class Outcomes:
    attempts: list[Attempt] = field(default_factory=list)
    locked_out: list[Attempt] = field(default_factory=list)  # met a lock; these do not count
    alone: list[Key] = field(default_factory=list)
    unreached: list[Key] = field(default_factory=list)
    tried: int = 0
    has_failures: bool = False


class Attempts:
    def __init__(
        self,
        binding: TransactionalBinding,
        guest: Guest,
        node: Node,
        activity: Activity,
        lengthen: Callable[[], bool],
    ) -> None:
        """`lengthen` asks for the transaction to go on for long."""
        self.outcomes = Outcomes()
        self._binding = binding
        self._guest = guest
        self._micros = node.clock.micros
        # A server that is far away or busy is not the firings' fault.
        allowance = min(ALLOWED_ROUND_TRIPS * node.db.round_trip, 1.5)
        self._long_batch, self._long_firing = LONG_BATCH + allowance, LONG_FIRING + allowance / 8
        self._activity = activity
        self._lengthen = lengthen
        self._timeout = binding.policy.timeout or DEFAULT_TIMEOUT
        self._limit: asyncio.Timeout | None = None
        self._interruption: Exception | None = None
        self._earlier_cancellations = 0
        self._has_left = False

    @property
    def needs_care(self) -> bool:
        """Whether firings like these are better off under savepoints, and so in small batches."""
        guest = self._guest
        return self.outcomes.has_failures or guest.is_spoilt or guest.savepoints > SAVEPOINTS

    async def run_quickly(self, claims: list[Claim]) -> None:
        """Raises Redo unless all goes well."""
        effect, size = self._binding.effect, len(claims)
        patience = None if effect.is_batch_handler else self._long_batch
        try:
            if self._binding.source.applies_ahead:
                await self._binding.source.apply(self._guest.session, claims)
            await self._guest.enter()
            if effect.takes_many:
                await self._limited(self._run_together(claims), self._timeout, patience)
            else:
                await self._limited(self._run_in_turn(claims), None, patience)
            if self._guest.is_spoilt:
                raise CannotShare
            await self._leave()
        except _NeedsItsOwn:
            if effect.takes_many:
                raise Redo(size // 8 if patience else size, carefully=False) from None
            stalled = self._micros() - self._activity.started > self._long_firing * SECOND
            alone = [claim.row for claim in self._activity.claims if stalled]
            raise Redo(size if alone else size // 4, carefully=False, alone=alone) from None
        except BaseException as error:
            if is_our_cancellation(error, self._earlier_cancellations):
                raise
            # Smaller sets find the few firings at fault sooner than a savepoint for each would.
            if effect.takes_many and size > SAVEPOINTS and not isinstance(error, CannotShare):
                raise Redo(max(SAVEPOINTS, size // 8), carefully=False) from None
            raise Redo(SAVEPOINTS, carefully=True) from None

    async def run_carefully(self, claimed: Claimed) -> None:
        await self._guest.enter(_SAVE)
        claims, outcomes = claimed.claims, self.outcomes
        stop_at = self._micros() + CAREFUL_BUDGET
        for place, claim in enumerate(claims, 1):
            outcomes.tried = place
            await self._run_saved(claimed, claim)
            if self._guest.is_spoilt or place >= SAVEPOINTS or self._micros() > stop_at:
                outcomes.unreached += [each.row for each in claims[place:]]
                break
        if not self._has_left:
            await self._leave(_RELEASE)

    def interrupt(self, error: Exception) -> None:
        """Cancel what is running, and have it fail with `error`."""
        if self._limit and not self._limit.expired():
            self._interruption = error
            self._limit.reschedule(0)

    async def _run_together(self, claims: list[Claim]) -> None:
        self.outcomes.tried, started = len(claims), self._micros()
        source = self._binding.source  # no firing has run yet, so none has moved a row
        result = await self._act(
            claims, started, is_applied=source.applies_ahead or source.only_checks
        )
        ended = self._micros()
        self.outcomes.attempts = [
            Attempt(claim, "done", started, ended, result=result) for claim in claims
        ]

    async def _run_in_turn(self, claims: list[Claim]) -> None:
        guest, source, outcomes, micros = (
            self._guest,
            self._binding.source,
            self.outcomes,
            self._micros,
        )
        started = micros()
        give_up_at, timeout = started + self._long_batch * SECOND, self._timeout // MICROSECOND
        for claim in claims:
            if guest.is_changed:
                if guest.is_spoilt:
                    raise CannotShare
                await guest.restore()
            outcomes.tried += 1
            try:
                result = await self._act([claim], started, is_applied=source.applies_ahead)
            except Moved:
                outcomes.unreached.append(claim.row)
                continue
            ended = micros()
            # A handler that never waits gives no timer the chance to fire.
            if ended - started > timeout:
                raise TimeoutError
            if ended > give_up_at:
                raise _NeedsItsOwn
            outcomes.attempts.append(Attempt(claim, "done", started, ended, result=result))
            started = ended

    async def _run_saved(self, claimed: Claimed, claim: Claim) -> None:
        outcomes, guest, started = self.outcomes, self._guest, self._micros()
        patience = None if claimed.is_alone else self._long_firing
        try:
            result = await self._limited(self._act([claim], started), self._timeout, patience)
            if guest.is_spoilt and claim is not claimed.claims[0]:
                raise _NeedsItsOwn  # its session would reach what the others have deferred
            if guest.is_spoilt or claim is claimed.claims[-1]:
                await self._leave(_RELEASE)
            else:
                await guest.restore(_TRY_CHECK, _RELEASE + _SAVE)
        except BaseException as error:
            if is_our_cancellation(error, self._earlier_cancellations):
                raise
            ended = self._micros()
            await self._undo()
            if isinstance(error, _NeedsItsOwn):
                outcomes.alone.append(claim.row)
            elif isinstance(error, Moved):
                outcomes.unreached.append(claim.row)
            else:
                is_swallowed = isinstance(error, asyncpg.InFailedSQLTransactionError)
                cause = RuntimeError(_SWALLOWED) if is_swallowed else error
                failed = judge(claim, cause, self._binding.policy, started, ended)
                outcomes.has_failures = True
                is_locked_out = errors.is_contention(error)
                (outcomes.locked_out if is_locked_out else outcomes.attempts).append(failed)
        else:
            outcomes.attempts.append(Attempt(claim, "done", started, self._micros(), result=result))

    async def _act(self, claims: list[Claim], started: int, *, is_applied: bool = False) -> object:
        binding, guest, activity = self._binding, self._guest, self._activity
        activity.claims, activity.started = claims, started
        self._earlier_cancellations = cancellations()
        acting = [claim for claim in claims if not claim.skips_action]
        if binding.hooks.any_before:
            for claim in acting:
                await binding.hooks.before(claim)
        if not is_applied:
            guest.note(binding.source.users_sql)
            await binding.source.apply(guest.session, claims)
            if len(claims) > 1 and guest.is_changed:
                await guest.restore()
        return await binding.effect.run(guest, acting) if acting else None

    async def _limited(
        self, work: Awaitable[object], timeout: timedelta | None, patience: float | None
    ) -> object:
        """Work that outlasts `patience` is given up. Without one, it asks to run for long."""
        loop = asyncio.get_running_loop()
        self._interruption, self._earlier_cancellations = None, cancellations()

        def lose_patience() -> None:
            if patience or not self._lengthen():
                self.interrupt(_NeedsItsOwn())

        timer = loop.call_later(patience or self._long_firing, lose_patience)
        limit = self._limit = asyncio.timeout(timeout.total_seconds() if timeout else None)
        try:
            async with limit:
                result = await work
        except BaseException:
            if not limit.expired():
                raise
        finally:
            timer.cancel()
            self._limit = None
        if limit.expired():  # even if the handler has caught its cancellation
            raise self._interruption or timed_out(self._timeout)
        return result

    async def _undo(self) -> None:
        """If the connection is what failed, this raises too, and no attempt is used up."""
        self._activity.claims = ()
        while True:
            try:
                await self._guest.session.connection.execute(_UNDO)
                break
            except asyncpg.InterfaceError as error:
                if "another operation is in progress" not in str(error):
                    raise
            await asyncio.sleep(0.01)  # the handler left a statement running, as `gather` does
        if self._guest.is_changed:
            await self._guest.restore()

    async def _leave(self, release: str = "") -> None:
        self._activity.claims = ()
        await self._guest.leave(CLAIM_SETTINGS + release)
        self._has_left = True
