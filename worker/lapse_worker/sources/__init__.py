"""Claiming rows, from the timer table or from a user's. All of it is inside one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.hints import Key


class Moved(Exception):
    """Another firing of this transaction has changed a claimed row, so it must be claimed anew."""


@dataclass
class Claimed:
    claims: list[Claim]
    passed_over: list[Attempt] = field(default_factory=list)  # skipped or missed, never started
    exclusive: set[str] = field(default_factory=set)  # the schedules that we have locked
    known_slow: set[Key] = field(default_factory=set)  # slots whose schedule's last run was long
    slot_times: dict[Key, datetime] = field(default_factory=dict)

    @property
    def is_alone(self) -> bool:
        """Whether a long run would hold up nothing but itself."""
        return len(self.claims) == 1 and self.exclusive <= {self.claims[0].source}

    def is_exclusive(self, claim: Claim) -> bool:
        return claim.origin == "schedule" and claim.source in self.exclusive


class Source(Protocol):
    async def claim(self, session: Session, keys: list[Key]) -> Claimed:
        """Lock those of the hinted rows that are really due and that nobody else has locked."""

    async def apply(self, session: Session, claims: Sequence[Claim]) -> None:
        """Make the change that goes with the action, and that is undone if the action fails."""

    async def settle(
        self,
        session: Session,
        claimed: Claimed,
        attempts: Sequence[Attempt],
        unstarted: Sequence[Claim],
    ) -> None:
        """Write down what became of each claim."""
