"""Claiming rows, from the timer table or from a user's. All of it is inside one transaction.

A claim only locks. A row is changed when its firing runs, so one that does not run keeps no trace.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claim_context import ClaimContext
from lapse_runtime.store.claims import Attempt, Claim
from lapse_runtime.store.setbacks import Setback
from lapse_schemas.hints import Key


class Moved(Exception):
    """Another firing of this transaction has changed a claimed row, so it must be claimed anew."""


@dataclass
class Claimed:
    claims: list[Claim]  # to run now
    locked: int = 0  # rows, including all of those below but followers
    followers: list[Claim] = field(default_factory=list)  # later slots, which may run after these
    passed_over: list[Attempt] = field(default_factory=list)  # skipped or missed
    refused: list[Attempt] = field(default_factory=list)  # failed or parked without being run
    left: list[Key] = field(default_factory=list)  # did not fit the batch's bytes
    alone: list[Key] = field(default_factory=list)  # each needs a transaction of its own
    suspects: dict[Key, float | None] = field(default_factory=dict)  # with their probation
    setbacks: dict[str, Setback] = field(default_factory=dict)  # by the row's text
    exclusive: set[str] = field(default_factory=set)  # the schedules that we have locked
    known_slow: set[Key] = field(default_factory=set)  # slots whose schedule's last run was long
    streaks: dict[str, tuple[float, int]] = field(default_factory=dict)  # that go on, by key
    context: ClaimContext = field(default_factory=ClaimContext)

    @property
    def is_alone(self) -> bool:
        """Whether a long run would hold up nothing but itself."""
        is_one = len(self.claims) == 1 == self.locked - len(self.passed_over)
        return is_one and self.exclusive <= {self.claims[0].source}

    def is_exclusive(self, claim: Claim) -> bool:
        return claim.origin == "schedule" and claim.source in self.exclusive

    def add_large_payloads(self, large: Sequence[Claim], texts: Sequence[str | None]) -> None:
        """Give the first of these claims their payloads, and leave the rest for later."""
        for claim, text in zip(large, texts, strict=False):
            claim.payload = text or ""
        self.left = [claim.row for claim in large[len(texts) :]]
        left = set(self.left)
        self.claims = [claim for claim in self.claims if claim.row not in left]


class Source(ABC):
    applies_ahead = False  # whether a whole batch may be applied before its first handler runs
    only_checks = False  # whether `apply` does nothing but look for rows that have moved
    users_sql = ""  # what `apply` runs that a user wrote

    @abstractmethod
    async def claim(self, session: Session, keys: list[Key]) -> Claimed:
        """Lock those of the hinted rows that are really due and that nobody else has locked."""

    async def claim_unchecked(self, session: Session, keys: list[Key]) -> Claimed:
        """The same without users' SQL, to record the failure of a row on which that SQL fails."""
        return await self.claim(session, keys)

    @abstractmethod
    async def apply(self, session: Session, claims: Sequence[Claim]) -> None:
        """Make the change that goes with the action, and that is undone if the action fails."""

    @abstractmethod
    async def settle(
        self, session: Session, claimed: Claimed, attempts: Sequence[Attempt]
    ) -> list[Attempt]:
        """Record these outcomes and those passed over, and return all that were recorded."""

    def late_from(self, dues: Sequence[float], now: int) -> Sequence[float]:
        """The times from which firings with these due times count as late."""
        return dues

    @abstractmethod
    async def probe(self, session: Session) -> None:
        """Run the source's statements on no rows."""
