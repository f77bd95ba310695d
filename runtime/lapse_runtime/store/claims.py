"""A claimed deadline, what became of it, and how both are written down."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from lapse_runtime.postgres.pool import Session
from lapse_schemas import payloads
from lapse_schemas.firing import Firing, Origin
from lapse_schemas.hints import Key
from lapse_schemas.units import from_micros

Outcome = Literal["done", "failed", "parked", "interrupted", "vetoed", "skipped", "missed"]


_MAY_NOT_FIT_JSONB = re.compile(r"\\u[0-9a-fA-F]{4}|\d[eE][-+]?\d{4}")


class Claim(msgspec.Struct, array_like=True, gc=False):
    """A firing as Lapse holds it. Leases store these, so the order of the fields is a format."""

    row: Key  # the timer's id, or the key of the user's row
    firing_id: str
    key: str
    due_at: datetime
    payload: str  # JSON
    origin: Origin
    source: str
    attempt: int = 1
    failures: int = 0  # attempts lost to a crash are not failures
    plan: int | None = None
    keyed: bool = False
    traceparent: str | None = None  # of the span that set the timer
    address: Any = None  # where the locked row is stored; of use only in the claim's transaction
    decimals: tuple[str, ...] = ()  # the payload's fields that come from `numeric` columns
    skips_action: bool = False

    def firing(self, action: str) -> Firing:
        return Firing(
            self.firing_id,
            self.key,
            self.due_at,
            self.attempt,
            payloads.decode_columns(self.payload, self.decimals)
            if self.decimals
            else payloads.decode_for_handler(self.payload),
            action,
            self.origin,
            self.source,
        )


class Attempt(msgspec.Struct, gc=False):
    claim: Claim
    outcome: Outcome
    started: int  # microseconds, by the database's clock
    ended: int
    error: str | None = None
    retry_in: timedelta = timedelta(0)
    result: object = None  # what the handler returned or raised, for hooks
    is_in_history: bool = False  # it was written there before it could be settled

    @property
    def is_final(self) -> bool:
        return self.outcome not in {"failed", "interrupted"}

    def next_claim(self) -> Claim:
        """The same firing, for its next attempt. Setting its key again makes a new timer."""
        claim = self.claim
        failures = claim.failures + (self.outcome == "failed")
        return replace(claim, attempt=claim.attempt + 1, failures=failures, keyed=False)


async def record(
    session: Session, worker: str, action: str | None, attempts: Sequence[Attempt]
) -> None:
    """Write history: one row for each group of attempts that share an outcome."""
    groups: dict[tuple[object, ...], list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        if attempt.is_in_history:
            continue
        claim = attempt.claim
        error = attempt.error and session.storable(attempt.error)
        shared = claim.origin, claim.source, claim.attempt, attempt.outcome, error
        groups[shared].append(attempt)
    await session.executemany(
        """
        INSERT INTO lapse.run (worker, action, origin, source, attempt, outcome, error, started_at,
                               ended_at, earliest_due_at, size, keys, due_ats, waits, durations)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
        """,
        [(worker, action, *shared, *_timings(group)) for shared, group in groups.items()],
    )


def _timings(group: list[Attempt]) -> tuple[object, ...]:
    starts = [attempt.started for attempt in group]
    ends = [attempt.ended for attempt in group]
    dues = [attempt.claim.due_at for attempt in group]
    started, earliest = min(starts), min(dues)
    together = started == max(starts) and min(ends) == max(ends)
    return (
        from_micros(started),
        from_micros(max(ends)),
        earliest,
        len(group),
        [attempt.claim.key for attempt in group],
        None if earliest == max(dues) else dues,
        None if together else [(start - started) / 1e6 for start in starts],
        None if together else [(attempt.ended - attempt.started) / 1e6 for attempt in group],
    )


async def park(
    session: Session,
    action: str | None,
    attempts: Sequence[Attempt],
    marked_offset: timedelta | None = None,
) -> None:
    """List exhausted firings as failures. `marked_offset` is given for rows left under a mark."""
    if parked := [attempt for attempt in attempts if attempt.outcome == "parked"]:
        await session.executemany(
            """
            INSERT INTO lapse.failure (firing_id, origin, source, action, key, due_at, payload,
                                       attempts, error, marked_deadline)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
            """,
            [
                (
                    *(claim.firing_id, claim.origin, claim.source, action, claim.key),
                    *(
                        claim.due_at,
                        claim.payload if marked_offset is None else _as_jsonb(claim.payload),
                        claim.attempt,
                    ),
                    session.storable(attempt.error or ""),
                    None if marked_offset is None else claim.due_at - marked_offset,
                )
                for attempt in parked
                for claim in [attempt.claim]
            ],
        )


def _as_jsonb(payload: str) -> str:
    """A `json` column may hold what `jsonb` refuses. A parked row's payload is only for show."""
    return "{}" if _MAY_NOT_FIT_JSONB.search(payload) else payload
