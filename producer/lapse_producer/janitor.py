"""Clearing up: after instances that died, and after what has been kept long enough."""

import asyncio
from datetime import timedelta

from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import log
from lapse_runtime.postgres.pool import local_settings
from lapse_runtime.store import leases
from lapse_schemas import limits

_SETTINGS = local_settings(lock_timeout="'100ms'", idle_in_transaction_session_timeout="'3s'")
# A reminder is remembered this much beyond `too_late`, so that no claim under way can repeat it.
_MARGIN = timedelta(minutes=1)

# A frozen process keeps its connections, and with them its locks.
_END_DEAD_INSTANCES = """
WITH dead AS (
    DELETE FROM lapse.instance WHERE name IN (
        SELECT name FROM lapse.instance
        WHERE seen_at < statement_timestamp() - make_interval(secs => $1) FOR UPDATE SKIP LOCKED
    ) RETURNING name
)
SELECT name, (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
              WHERE application_name = name AND usename = current_user
                AND datname = current_database() AND state <> 'idle')
FROM dead
"""

_PRUNE_HISTORY = """
DELETE FROM lapse.run WHERE id IN (
    SELECT id FROM (
        SELECT id, sum(size) OVER (ORDER BY ended_at, id) - size AS keys_before
        FROM (SELECT id, size, ended_at FROM lapse.run
              WHERE ended_at < statement_timestamp() - make_interval(secs => $1)
              ORDER BY ended_at LIMIT 2000) oldest
    ) counted WHERE keys_before < 500000
)"""

# A service may set a timer by REST for each of its orders.
_PRUNE_TIMER_CHANGES = """
DELETE FROM lapse.change WHERE id = ANY (ARRAY(
    SELECT id FROM lapse.change
    WHERE subject LIKE 'timer.%' AND at < statement_timestamp() - make_interval(secs => $1)
    ORDER BY at LIMIT 5000
))"""

_PRUNE_REMINDED = """
DELETE FROM lapse.mark WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM lapse.mark
    WHERE expiry = $1 AND deadline < statement_timestamp() - make_interval(secs => $2)
      AND state <> 'parked' AND (SELECT catalog_revision FROM lapse.installation) = $3
    LIMIT 5000
))"""

_LEFTOVERS = [
    "DELETE FROM lapse.receipt WHERE at < now() - interval '1 minute'",
    "DELETE FROM lapse.trouble WHERE seen_at < now() - interval '1 minute'",
    # The row was mended or deleted by its owner while it waited for a retry.
    "DELETE FROM lapse.mark WHERE state = 'retrying' AND hidden_until < now() - interval '1 day'",
    """DELETE FROM lapse.schedule_run WHERE name IN (
        SELECT name FROM lapse.schedule_run gone
        WHERE leased_timer IS NULL
          AND NOT EXISTS (SELECT FROM lapse.schedule WHERE name = gone.name)
        FOR UPDATE SKIP LOCKED)""",
    # While no worker runs, slots pile up that no `missed` policy would ever run.
    f"""WITH dropped AS (
        DELETE FROM lapse.timer WHERE id IN (
            SELECT id FROM lapse.timer WHERE id IN (
                SELECT id FROM (
                    SELECT id, row_number() OVER (PARTITION BY source ORDER BY run_at DESC) AS age
                    FROM lapse.timer JOIN lapse.definition ON kind = 'schedule' AND name = source
                    WHERE origin = 'schedule' AND plan IS NOT NULL AND attempt = 1
                      AND run_at < now() - coalesce(fields ->> 'grace', '60s')::interval
                ) slots WHERE age > {limits.MISSED_FIRINGS} LIMIT 50000
            ) FOR UPDATE SKIP LOCKED
        ) RETURNING source, action, due_at
    )
    INSERT INTO lapse.run (started_at, earliest_due_at, size, origin, source, action, outcome,
                           worker, error, keys, due_ats)
    SELECT now(), min(due_at), count(*), 'schedule', source, action, 'missed',
           current_setting('application_name'), 'No worker ran it in time.',
           array_agg(source), array_agg(due_at)
    FROM dropped GROUP BY source, action""",
]


async def recover_from_deaths(node: Node) -> None:
    """After an outage everyone looks dead, so this waits until we have been heard for a while."""
    lease = node.settings.lease.total_seconds()
    if node.heartbeat.connected_for() < lease / 2:
        return
    for name, ended in await node.db.fetch(_END_DEAD_INSTANCES, lease):
        log.warning("an instance has gone silent", silent=name, transactions_ended=ended)
    overdue = "SELECT true FROM lapse.lease WHERE expires_at < statement_timestamp() LIMIT 1"
    taken = await node.db.fetchval(overdue)
    while taken:
        async with node.db.transaction() as session:
            await session.execute(_SETTINGS)
            taken = await leases.take_back_expired(session)


async def prune(node: Node) -> float | None:
    if not node.owns("pruning"):
        return 1
    retention = node.settings.history_retention.total_seconds()
    for delete in _PRUNE_HISTORY, _PRUNE_TIMER_CHANGES:
        await _in_steps(node, delete, retention)
    catalog = node.catalog
    for name, sql in catalog.expiries.items():
        if sql.expiry.too_late:
            age = sql.expiry.offset + sql.expiry.too_late + _MARGIN
            await _in_steps(node, _PRUNE_REMINDED, name, age.total_seconds(), catalog.revision)
    for statement in _LEFTOVERS:
        await node.db.execute(statement)
    return min(30, max(1, retention / 4))


async def _in_steps(node: Node, delete: str, *arguments: object) -> None:
    while await node.db.execute(delete, *arguments):
        await asyncio.sleep(0.05)
