"""Running claimed firings inside their transaction, so that each one's fate is its own."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta

import asyncpg

from lapse_runtime.fleet.clock import SECOND, Clock
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import INDEXED_PLANS, Session, local_settings
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.firing import GiveUp
from lapse_worker.alarm import Alarm
from lapse_worker.dispatch.binding import TransactionalJob
from lapse_worker.effects.python import SAVEPOINTS
from lapse_worker.handlers.calling import cancellations, is_our_cancellation, judge, timed_out
from lapse_worker.journal import Diverged, Journal
from lapse_worker.sources import Claimed, Moved

DEFAULT_TIMEOUT = timedelta(minutes=5)
# Work that takes longer while it shares a transaction is undone, and runs again on its own.
PATIENCE_WITH_ONE = 0.25
PATIENCE_WITH_MANY = 0.6
BUDGET = SECOND // 10  # after this, firings that have not started wait for the next transaction

_USERS_PLANS = local_settings(**dict.fromkeys(INDEXED_PLANS, "DEFAULT"))
_FORBID_COMMIT = "DECLARE lapse_guard CURSOR WITH HOLD FOR SELECT lapse.refuse_commit();"
_BEGIN = "SAVEPOINT firing"
_KEEP = "RELEASE firing; SAVEPOINT firing"
# A deferred constraint would otherwise fail at COMMIT, and take the neighbours with it. Rolling
# back leaves the constraints deferred for the next firing.
_CHECK = "SAVEPOINT checking; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO checking;"
_UNDO = "ROLLBACK TO firing"
_NO_SAVEPOINT = asyncpg.NoActiveSQLTransactionError, asyncpg.InvalidSavepointSpecificationError


class Split(Exception):
    """Undo the whole transaction, and try its keys again this many at a time."""

    def __init__(self, most: int) -> None:
        self.most = max(1, most)


class Broken(Exception):
    """The definition is at fault, and no row."""


class TransactionEnded(Exception):
    """A handler ran COMMIT or ROLLBACK."""

    def __init__(self, claims: Sequence[Claim]) -> None:
        self.keys = [claim.row for claim in claims]


class Batch:
    def __init__(
        self, job: TransactionalJob, session: Session, clock: Clock, may_defer: bool
    ) -> None:
        self.attempts: list[Attempt] = []
        self.contended: list[Claim] = []  # met a lock; a later scan brings them back
        self.slow: list[Claim] = []
        self.unreached: list[Claim] = []
        self.tried = 0
        self.savepoints = 0
        self._job = job
        self._session = session
        self._clock = clock
        self._alarm = Alarm()
        self._timeout = job.policy.timeout or DEFAULT_TIMEOUT
        self._may_defer = may_defer
        self._journal: Journal | None = None

    async def run(self, claimed: Claimed) -> None:
        claims, effect = claimed.claims, self._job.effect
        if claimed.known_slow and not claimed.is_alone:
            self.slow = [claim for claim in claims if claim.row in claimed.known_slow]
            if not (claims := [claim for claim in claims if claim.row not in claimed.known_slow]):
                return
        await self._session.execute(self._opening())
        if len(claims) > SAVEPOINTS and not effect.takes_many and not self._may_defer:
            self._journal = Journal(self._session)
        with closing(self._alarm):
            if len(claims) == 1 or not effect.takes_many or not await self._run_together(claims):
                await self._run_singly(claims, claimed.is_alone)
        allow_commit = "CLOSE lapse_guard" if effect.author == "python" else ""
        await self._session.connection.execute(f"RELEASE firing; {allow_commit}")

    def _opening(self) -> str:
        author, opening = self._job.effect.author, ""
        if author != "lapse":
            opening += _USERS_PLANS
        if author == "python" or self._job.hooks.any_before:
            # Users' code may wait on other things. If the worker freezes, a producer ends this.
            # If this one connection goes silent, only the server can.
            longest = min(1000 * (int(self._timeout.total_seconds()) + 30), 2**31 - 1)
            opening += local_settings(idle_in_transaction_session_timeout=longest)
        return opening + (_FORBID_COMMIT if author == "python" else "") + _BEGIN

    async def _run_together(self, claims: list[Claim]) -> bool:
        # How long a list may take is for its handler to say, with `batch` and `timeout`.
        patience = PATIENCE_WITH_MANY if self._job.effect.author != "python" else None
        self.tried = len(claims)
        started = self._clock.micros()
        try:
            result = await self._attempt(claims, patience)
        except _Slow:
            raise Split(len(claims) // 8) from None
        except _Failed:
            if len(claims) > SAVEPOINTS:
                raise Split(max(SAVEPOINTS, len(claims) // 8)) from None
            return False
        ended = self._clock.micros()
        self.attempts = [Attempt(claim, "done", started, ended, result=result) for claim in claims]
        return True

    async def _run_singly(self, claims: list[Claim], is_alone: bool) -> None:
        micros, patience = self._clock.micros, None if is_alone else PATIENCE_WITH_ONE
        started = micros()
        stop_at = started + BUDGET
        for place, claim in enumerate(claims, 1):
            self.tried = place
            try:
                result = await self._attempt([claim], patience)
                self.attempts.append(Attempt(claim, "done", started, micros(), result=result))
            except _Slow:
                self.slow.append(claim)
            except _Failed as failed:
                if isinstance(failed.error, Moved):
                    self.unreached.append(claim)
                elif errors.is_contention(failed.error):
                    self.contended.append(claim)
                else:
                    policy = self._job.policy
                    self.attempts.append(judge(claim, failed.error, policy, started, micros()))
            if (started := micros()) > stop_at or self.savepoints >= SAVEPOINTS:
                self.unreached += claims[place:]
                break

    async def _attempt(self, claims: Sequence[Claim], patience: float | None) -> object:
        """Run the claims, and keep all of their effects or none."""
        timeout = self._timeout.total_seconds()
        is_hurried = patience is not None and patience < timeout
        earlier = cancellations()
        try:
            with self._alarm.after(min(timeout, patience or timeout)):
                result = await self._act(claims)
            if not (self._journal and self._journal.keep(claims[0])):
                await self._save()
        except BaseException as error:
            if is_our_cancellation(error, earlier) or isinstance(error, Broken):
                raise
            await self._undo(claims)
            await self._restore_neighbours()
            if self._alarm.rang:
                raise _Slow if is_hurried else _Failed(timed_out(self._timeout)) from None
            if isinstance(error, asyncpg.InFailedSQLTransactionError):
                error = RuntimeError(
                    "The handler caught an SQL error and went on, but the error had undone its "
                    "work. Let it raise, or wrap the statement in `async with db.transaction()`."
                )
            raise _Failed(error) from None
        return result

    async def _act(self, claims: Sequence[Claim]) -> object:
        job, session = self._job, self._session
        if job.hooks.any_before:
            for claim in claims:
                await job.hooks.before(claim)
        try:
            await job.source.apply(session, claims)
            if job.effect.author != "python":
                return await job.effect.run(session, claims)
        except asyncpg.PostgresError as error:
            if errors.is_definition_fault(error):
                raise Broken(errors.error_text(error)) from error
            raise
        journal = self._journal
        return await job.effect.run(journal.handlers_session if journal else session, claims)

    async def _save(self) -> None:
        """Put all that has been done beyond the reach of a later failure."""
        await self._session.connection.execute(_CHECK + _KEEP if self._may_defer else _KEEP)
        self.savepoints += 1
        self._journal = None

    async def _restore_neighbours(self) -> None:
        """With no savepoint since theirs began, undoing one firing has undone them too."""
        if not self._journal:
            return
        try:
            await self._journal.replay(self._job.source)
        except (
            Diverged,
            GiveUp,
            Moved,
            asyncpg.PostgresError,
        ):  # others have been at their rows since
            await self._session.connection.execute(_UNDO)
            self.unreached += [attempt.claim for attempt in self.attempts]
            self.attempts.clear()
        await self._save()

    async def _undo(self, claims: Sequence[Claim]) -> None:
        """If the connection is what failed, this raises too, and no attempt is used up."""
        while True:
            try:
                await self._session.connection.execute(_UNDO)
                return
            except _NO_SAVEPOINT:
                raise TransactionEnded(claims) from None
            except asyncpg.InterfaceError as error:
                if "another operation is in progress" not in str(error):
                    raise
            await asyncio.sleep(0.01)  # the handler left a statement running, as `gather` does


class _Slow(Exception):
    pass


class _Failed(Exception):
    def __init__(self, error: BaseException) -> None:
        self.error = error
