"""Throughput and lateness over time, from the newest history."""

from bisect import bisect_left, bisect_right
from datetime import datetime, timedelta
from itertools import accumulate
from statistics import median

from pydantic import BaseModel, Field

from lapse.operations.paging import browse
from lapse_runtime.postgres.pool import Database
from lapse_schemas.units import EPOCH

BUCKETS = 60
WIDTHS = (1, 2, 5, 10, 15, 30, 60)  # seconds
# The busier the fleet, the shorter the stretch. That keeps the figures exact and the query quick.
MOST_RUNS = 20_000
# Past this many firings, medians come from some evenly spaced ones of each bucket.
MOST_FIRINGS, SAMPLE_OF_A_BUCKET = 30_000, 100


class Bucket(BaseModel):
    at: datetime
    done: int = 0
    failed: int = 0
    median_lateness_seconds: float | None = Field(None, description="Of first attempts.")
    worst_lateness_seconds: float | None = None


class Activity(BaseModel):
    bucket_seconds: int
    buckets: list[Bucket]
    median_lateness_seconds: float | None = Field(description="Of all the stretch's firings.")


_REACH = f"""
SELECT now(), min(ended_at), count(*) FROM (
    SELECT ended_at FROM lapse.run WHERE ended_at > now() - interval '{BUCKETS * WIDTHS[-1]}s'
    ORDER BY ended_at DESC LIMIT {MOST_RUNS}
) newest
"""
# First attempts. A backfill's slots were due long ago, and are not late.
_TIMED = """attempt = 1 AND outcome IN ('done', 'failed', 'parked') AND CASE
    WHEN origin = 'schedule' AND earliest_due_at < started_at - interval '1s' THEN NOT EXISTS (
        SELECT FROM lapse.change
        WHERE subject = 'schedule.' || source AND verb = 'backfill' AND change.at <= started_at
          AND earliest_due_at BETWEEN (after ->> 'first')::timestamptz
                                  AND (after ->> 'last')::timestamptz OFFSET 0)
    ELSE true END"""
_BUCKETS = f"""
SELECT date_bin($1, ended_at, 'epoch') AS at,
       coalesce(sum(size) FILTER (WHERE outcome = 'done'), 0) AS done,
       coalesce(sum(size) FILTER (WHERE outcome IN ('failed', 'parked')), 0) AS failed,
       max(date_part('epoch', started_at - earliest_due_at)) FILTER (WHERE {_TIMED})
           AS worst_lateness_seconds
FROM lapse.run WHERE ended_at >= $2 AND ended_at < $3 GROUP BY 1
"""
# Every `step`th firing of each bucket. Joining an array to an empty one reads it only once.
_LATENESSES = f"""
WITH timed AS (
    SELECT *, sum(size) OVER (PARTITION BY at ORDER BY id) - size AS firings_before,
           CASE WHEN sum(size) OVER () <= {MOST_FIRINGS} THEN 1
                ELSE sum(size) OVER (PARTITION BY at) / {SAMPLE_OF_A_BUCKET} + 1 END AS step
    FROM (SELECT date_bin($1, ended_at, 'epoch') AS at, id, size, started_at, earliest_due_at,
                 due_ats, waits
          FROM lapse.run WHERE ended_at >= $2 AND {_TIMED}) recent
)
SELECT at, step, array_agg(
    date_part('epoch', started_at - coalesce(due_ats[place], earliest_due_at))
    + coalesce(waits[place], 0))
FROM (
    SELECT at, step, size, first_place, started_at, earliest_due_at,
           due_ats || '{{}}' AS due_ats, waits || '{{}}' AS waits
    FROM timed,
         LATERAL (SELECT (step + step / 2 - firings_before % step) % step + 1) _ (first_place)
    WHERE first_place <= size OFFSET 0
) sampled, generate_series(first_place::integer, size, step::integer) place
GROUP BY at, step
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
    samples = await browse(db, _LATENESSES, width, starts[0])
    for at, _, latenesses in samples:
        if bucket := found.get(at):
            bucket.median_lateness_seconds = median(latenesses)
            bucket.worst_lateness_seconds = max(bucket.worst_lateness_seconds or 0, *latenesses)
    return Activity(
        bucket_seconds=seconds,
        buckets=[found.get(at, Bucket(at=at)) for at in starts],
        median_lateness_seconds=_weighted_median(
            [(lateness, step) for _, step, latenesses in samples for lateness in latenesses]
        ),
    )


def _weighted_median(weighted: list[tuple[float, int]]) -> float | None:
    if not weighted:
        return None
    values, weights = zip(*sorted(weighted), strict=True)
    totals = list(accumulate(weights))
    half = totals[-1] / 2
    return float(values[bisect_left(totals, half)] + values[bisect_right(totals, half)]) / 2
