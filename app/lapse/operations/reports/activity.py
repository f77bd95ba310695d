"""Throughput and lateness over time, from the newest history."""

from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from lapse.operations.paging import browse
from lapse_runtime.postgres.pool import Database
from lapse_schemas.units import EPOCH

BUCKETS = 60
WIDTHS = (1, 2, 5, 10, 15, 30, 60)  # seconds
# The busier the fleet, the shorter the stretch. That keeps the figures exact and the query quick.
MOST_RUNS = 20_000


class Bucket(BaseModel):
    at: datetime
    done: int = 0
    failed: int = 0
    median_lateness_seconds: float | None = Field(None, description="Of runs' oldest deadlines.")
    worst_lateness_seconds: float | None = None


class Activity(BaseModel):
    bucket_seconds: int
    buckets: list[Bucket]


_REACH = f"""
SELECT now(), min(ended_at), count(*) FROM (
    SELECT ended_at FROM lapse.run WHERE ended_at > now() - interval '{BUCKETS * WIDTHS[-1]}s'
    ORDER BY ended_at DESC LIMIT {MOST_RUNS}
) newest
"""
_BUCKETS = """
SELECT date_bin($1, ended_at, 'epoch') AS at,
       coalesce(sum(size) FILTER (WHERE outcome = 'done'), 0) AS done,
       coalesce(sum(size) FILTER (WHERE outcome IN ('failed', 'parked')), 0) AS failed,
       percentile_cont(0.5) WITHIN GROUP (ORDER BY lateness) AS median_lateness_seconds,
       max(lateness) AS worst_lateness_seconds
FROM (
    SELECT ended_at, size, outcome,
           CASE WHEN attempt = 1 AND outcome IN ('done', 'failed', 'parked')
                THEN date_part('epoch', started_at - earliest_due_at) END AS lateness
    FROM lapse.run WHERE ended_at >= $2 AND ended_at < $3
) recent GROUP BY 1
"""


async def activity(db: Database) -> Activity:
    """Up to the last hour, in whole buckets."""
    [(now, oldest, count)] = await browse(db, _REACH)
    reach = (now - oldest).total_seconds() if oldest else BUCKETS * WIDTHS[-1]
    seconds = next((width for width in WIDTHS if width * BUCKETS >= reach), WIDTHS[-1])
    width = timedelta(seconds=seconds)
    end = now - (now - EPOCH) % width
    starts = [end - width * age for age in range(BUCKETS, 0, -1)]
    if count == MOST_RUNS:  # the oldest bucket would be incomplete
        starts = [start for start in starts if start > oldest] or starts[-1:]
    elif oldest:
        starts = [start for start in starts if start + width > min(oldest, starts[BUCKETS // 2])]
    found = {row["at"]: Bucket(**row) for row in await browse(db, _BUCKETS, width, starts[0], end)}
    return Activity(bucket_seconds=seconds, buckets=[found.get(at, Bucket(at=at)) for at in starts])
