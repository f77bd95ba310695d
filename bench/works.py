"""The works: what is loaded, what must be done to it, and how that is checked.

Every work is a table of coupons. A contender either expires the rows itself, or sets one timer
for each row, with the row's `id` as its key and `expires_at` as its time.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

import asyncpg

from bench.children import RunFailed

Figures = dict[str, float]

USE = "is_used = true, n = n + 1"


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    reference: str  # the contender that ratios are taken against
    effect: str = USE  # the SET clause that each row must get once; empty for an empty handler
    indexed: bool = True  # whether the rows can be found by their deadline
    overdue_by: timedelta = timedelta(0)
    spacing: timedelta = timedelta(0)  # between one deadline and the next

    @property
    def headline(self) -> str:
        """The figure that contenders are compared by."""
        return "p99_ms" if self.spacing else "per_second"

    async def load(self, db: asyncpg.Connection, rows: int, starts_at: datetime) -> None:
        await db.execute("""
            CREATE TABLE coupon (
                id         bigint NOT NULL,
                user_id    bigint NOT NULL,
                code       text NOT NULL,
                expires_at timestamptz NOT NULL,
                is_used    boolean NOT NULL DEFAULT false,
                used_at    timestamptz,
                n          integer NOT NULL DEFAULT 0
            )""")
        await db.execute(
            """INSERT INTO coupon (id, user_id, code, expires_at)
               SELECT i, i % 50000, 'SAVE-' || i, $2::timestamptz + (i - 1) * $3::interval
               FROM generate_series(1, $1::bigint) i""",
            rows,
            starts_at - self.overdue_by,
            self.spacing,
        )
        await db.execute("ALTER TABLE coupon ADD PRIMARY KEY (id)")
        if self.indexed:
            await db.execute("CREATE INDEX ON coupon (expires_at, id) WHERE NOT is_used")

    async def count_done_once(self, db: asyncpg.Connection) -> int:
        count: int = await db.fetchval("SELECT count(*) FROM coupon WHERE is_used AND n = 1")
        return count

    async def figures(self, db: asyncpg.Connection, rows: int, seconds: float) -> Figures:
        if not self.spacing:
            return {"per_second": rows / seconds, "seconds": seconds}
        lateness = await db.fetchrow("""
            SELECT percentile_disc(0.50) WITHIN GROUP (ORDER BY ms) AS p50_ms,
                   percentile_disc(0.99) WITHIN GROUP (ORDER BY ms) AS p99_ms,
                   max(ms) AS max_ms,
                   count(*) FILTER (WHERE ms < 0) AS early
            FROM (SELECT extract(epoch FROM used_at - expires_at) * 1000 AS ms FROM coupon) late
            HAVING count(ms) = count(*)""")
        if lateness is None:
            raise RunFailed("some rows were not given a `used_at`")
        return {name: float(value) for name, value in lateness.items()}


ONE_DEADLINE = Work("one-deadline", "Rows that share one deadline", reference="bare-update")
OVERDUE = Work(
    "overdue", "Rows already overdue", reference="bare-update", overdue_by=timedelta(hours=1)
)
TIMERS_EMPTY = Work(
    "timers-empty", "Timers with an empty handler", reference="graphile", effect="", indexed=False
)
TIMERS_UPDATE = Work(
    "timers-update", "Timers that each update a row", reference="graphile", indexed=False
)
JAVA_UPDATE = Work(
    "java-update", "Java jobs that each update a row", reference="db-scheduler", indexed=False
)
ORM_UPDATES = {
    orm: Work(
        f"{orm}-update", f"{title} that each update a row", reference="procrastinate", indexed=False
    )
    for orm, title in {
        "django": "Django jobs",
        "sqlalchemy": "SQLAlchemy jobs",
        "sqlalchemy-async": "Async SQLAlchemy jobs",
    }.items()
}
LATENESS = Work(
    "lateness",
    "Lateness at 1,000 deadlines a second",
    reference="pgqueuer",
    effect=f"{USE}, used_at = clock_timestamp()",
    spacing=timedelta(milliseconds=1),
)
