"""What was due and what was done, counted from the shop's own tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from lapse_runtime.postgres.pool import Database
from lapse_schemas.errors import LapseError

KINDS = ("Coupons", "Flash sale", "Stories", "Unpaid orders", "Sales reports")

# Every deadline after $1. The reports' come from the calendar, so a lost one is missed here.
_DEADLINES = """
WITH deadline (kind, due_at, called_off, times, done_at) AS (
    SELECT CASE code WHEN 'FLASH' THEN 'Flash sale' ELSE 'Coupons' END,
           expires_at, redeemed_at IS NOT NULL, times_expired, expired_at
    FROM shop.coupon
    UNION ALL
    SELECT 'Stories', created_at + interval '5s', false, times_hidden, hidden_at FROM shop.story
    UNION ALL
    SELECT 'Unpaid orders', pay_by, paid_at IS NOT NULL, times_cancelled, cancelled_at
    FROM shop.orders
    UNION ALL
    SELECT 'Sales reports', slot, false, count(written_at), min(written_at)
    FROM generate_series(date_trunc('minute', $1::timestamptz), $2, interval '2s') slot
    FULL JOIN shop.report USING (slot)
    WHERE slot >= $1
    GROUP BY slot
)
"""


@dataclass(frozen=True)
class Count:
    kind: str
    due: int = 0
    done: int = 0
    twice: int = 0
    early: int = 0
    called_off: int = 0  # redeemed or paid in time
    done_anyway: int = 0
    lateness: list[float] | None = None  # in seconds: the median, the 99th percentile, the worst

    def faults(self) -> Iterator[str]:
        found = {
            "not done": self.due - self.done,
            "done twice": self.twice,
            "done early": self.early,
            "done though called off": self.done_anyway,
        }
        yield from (f"{self.kind}: {count:,} {fault}." for fault, count in found.items() if count)
        if not self.due:
            yield f"{self.kind}: none came due."


def verdict(counts: list[Count]) -> str:
    if faults := [fault for count in counts for fault in count.faults()]:
        raise LapseError("\n  ".join(["The counts are wrong.", *faults]))
    due = sum(count.due for count in counts)
    return f"All {due:,} deadlines were done: none lost, none twice, none early."


async def count(db: Database, since: datetime, until: datetime) -> list[Count]:
    rows = await db.fetch(
        f"""{_DEADLINES}
        SELECT kind,
               count(*) FILTER (WHERE due_at <= $2 AND NOT called_off) AS due,
               count(*) FILTER (WHERE due_at <= $2 AND NOT called_off AND times > 0) AS done,
               count(*) FILTER (WHERE times > 1) AS twice,
               count(*) FILTER (WHERE done_at < due_at) AS early,
               count(*) FILTER (WHERE called_off) AS called_off,
               count(*) FILTER (WHERE called_off AND times > 0) AS done_anyway,
               percentile_disc(ARRAY[0.5, 0.99, 1])
                   WITHIN GROUP (ORDER BY date_part('epoch', done_at - due_at))
                   FILTER (WHERE due_at <= $2) AS lateness
        FROM deadline GROUP BY kind""",
        since,
        until,
    )
    found = {row["kind"]: Count(**row) for row in rows}
    return [found.get(kind, Count(kind)) for kind in KINDS]


async def worst_lateness(db: Database, since: datetime, until: datetime) -> dict[int, float]:
    """By the half second, counted from `since`, in which the deadlines fell."""
    rows = await db.fetch(
        f"""{_DEADLINES}
        SELECT floor(date_part('epoch', due_at - $1) * 2)::integer,
               date_part('epoch', max(coalesce(done_at, $2) - due_at))
        FROM deadline WHERE due_at BETWEEN $1 AND $2 AND NOT called_off GROUP BY 1""",
        since,
        until,
    )
    return dict(map(tuple, rows))
