"""What Lapse remembers about users' rows, since it adds no column to them.

- A *mark* hides a due row from the scan: until a retry, or for good.
- A *fired* entry says that the action has committed for a key and deadline.
- A *streak* counts a row's firings that follow straight on each other.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claims import Attempt, Claim

STREAK_WINDOW = timedelta(minutes=1)  # twice the longest rest of the backlog's scan
# Streaks are kept for this many rows of a batch, which costs a large batch next to nothing. The
# choice is by hash, so that a batch which comes back whole is sure to hold some of them.
STREAK_SAMPLE = 16

_MARK = """
INSERT INTO lapse.mark (expiry, deadline, key, state, failures, hidden_until)
SELECT $1, deadline, key, state, failures,
       coalesce(clock_timestamp() + make_interval(secs => wait), 'infinity')
FROM unnest($2::timestamptz[], $3::text[], $4::text[], $5::integer[], $6::float8[])
     AS marked (deadline, key, state, failures, wait)
ON CONFLICT (expiry, deadline, key) DO UPDATE
SET state = excluded.state, failures = excluded.failures, hidden_until = excluded.hidden_until
"""
_UNMARK = """
DELETE FROM lapse.mark
WHERE expiry = $1 AND (deadline, key) IN (SELECT * FROM unnest($2::timestamptz[], $3::text[]))
"""
_FIRED = """
INSERT INTO lapse.fired (expiry, deadline, key)
SELECT $1, * FROM unnest($2::timestamptz[], $3::text[])
"""
_FIRED_AGAIN = f"""{_FIRED}
ON CONFLICT (deadline, key, expiry) DO UPDATE SET times = fired.times + 1, fired_at = now()
"""
_STREAKS = """
INSERT INTO lapse.streak (expiry, key, due_at, step, firings)
SELECT $1, * FROM unnest($2::text[], $3::timestamptz[], $4::float8[], $5::integer[]) AS row (key)
ORDER BY hashtext(key) LIMIT $6
ON CONFLICT (key, expiry) DO UPDATE
SET (due_at, started_at, ended_at, step, firings)
  = (excluded.due_at, excluded.started_at, excluded.ended_at, excluded.step, excluded.firings)
"""
_STATES = {"done": "reminded", "failed": "retrying", "parked": "parked", "vetoed": "vetoed"}


class Streak(msgspec.Struct):
    due_at: datetime
    started_at: datetime  # of the firing's transaction
    ended_at: datetime
    step: float  # seconds since the due time before
    firings: int


decode_streak = msgspec.json.Decoder(Streak).decode


class RowMemory:
    def __init__(self, expiry: str, offset: timedelta) -> None:
        self._expiry = expiry
        self._offset = offset

    async def mark(self, session: Session, attempts: Sequence[Attempt]) -> None:
        if attempts:
            await session.execute(
                _MARK,
                *self._identities([each.claim for each in attempts]),
                [_STATES[each.outcome] for each in attempts],
                [each.claim.failures + (each.outcome == "failed") for each in attempts],
                [None if each.is_final else each.retry_in.total_seconds() for each in attempts],
            )

    async def unmark(self, session: Session, claims: Sequence[Claim]) -> None:
        if claims:
            await session.execute(_UNMARK, *self._identities(claims))

    async def note_fired(self, session: Session, claims: Sequence[Claim], *, again: bool) -> None:
        """Unless some are known to fire `again`, the table's key refuses a second commit."""
        if claims:
            await session.execute(_FIRED_AGAIN if again else _FIRED, *self._identities(claims))

    async def note_streaks(
        self, session: Session, claims: Sequence[Claim], known: dict[str, tuple[float, int]]
    ) -> None:
        """`known` has the step and length of streaks that go on. With any, all rows get one."""
        if claims:
            keys = [claim.key for claim in claims]
            steps, firings = zip(*(known.get(key, (0.0, 1)) for key in keys), strict=True)
            most = len(keys) if max(firings) > 1 else STREAK_SAMPLE
            dues = [claim.due_at for claim in claims]
            await session.execute(_STREAKS, self._expiry, keys, dues, steps, firings, most)

    async def end_streak(self, session: Session, key: str) -> None:
        delete = "DELETE FROM lapse.streak WHERE expiry = $1 AND key = $2"
        await session.execute(delete, self._expiry, key)

    def _identities(self, claims: Sequence[Claim]) -> tuple[str, list[datetime], list[str]]:
        deadlines = [claim.due_at - self._offset for claim in claims]
        return self._expiry, deadlines, [claim.key for claim in claims]
