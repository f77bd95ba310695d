"""What else the database server is doing. Apart from replicas' lag, this needs no privilege."""

from typing import NamedTuple

from lapse_runtime.postgres.pool import Database, Session

# Every transaction holds a lock on its own virtual id, and one that has written another on its id.
_SAMPLE = """
WITH others AS (
    SELECT virtualtransaction, bool_or(locktype = 'transactionid') AS has_written
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype IN ('virtualxid', 'transactionid') AND granted AND usesysid IS NOT NULL
      AND application_name NOT IN (SELECT name FROM lapse.instance)
    GROUP BY virtualtransaction
)
SELECT array_agg(virtualtransaction), array_agg(virtualtransaction) FILTER (WHERE has_written),
       (SELECT date_part('epoch', max(replay_lag)) FROM pg_stat_replication)
FROM others
"""


class Sample(NamedTuple):
    transactions: frozenset[str]  # that are open now, in any database, other than Lapse's
    writers: frozenset[str]  # those of them that have written
    replica_lag: float  # seconds, of the slowest; 0 without the role pg_read_all_stats


async def sample(db: Database | Session) -> Sample:
    [(transactions, writers, lag)] = await db.fetch(_SAMPLE)
    return Sample(frozenset(transactions or ()), frozenset(writers or ()), lag or 0)
