"""The tables through which instances tell each other of themselves. None of it is truth."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from lapse_runtime.fleet.peer import Peer
from lapse_runtime.postgres.pool import Database, Session

_BEAT = """
WITH beat AS (
    INSERT INTO lapse.instance
        (name, role, version, seen_at, scans, partitions, handlers, has_kafka, vetoes)
    VALUES ($1, $2, $3, statement_timestamp(), $4, $5, $6, $7, $8)
    ON CONFLICT (name) DO UPDATE
    SET seen_at = excluded.seen_at, scans = excluded.scans, partitions = excluded.partitions,
        handlers = excluded.handlers, has_kafka = excluded.has_kafka, vetoes = excluded.vetoes
)
SELECT catalog_revision, schema_version,
       (SELECT json_agg(other) FROM lapse.instance other
        WHERE name <> $1 AND lapse.is_alive(seen_at)),
       clock_timestamp()
FROM lapse.installation
"""
# A frozen process keeps its connections, and with them its locks.
_END_DEAD_INSTANCES = """
WITH dead AS (
    DELETE FROM lapse.instance WHERE name IN (
        SELECT name FROM lapse.instance
        WHERE seen_at < statement_timestamp() - $1::interval FOR UPDATE SKIP LOCKED
    ) RETURNING name
)
SELECT name, (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
              WHERE application_name = name AND usename = current_user
                AND datname = current_database() AND state <> 'idle')
FROM dead
"""
_END_RECENT_TRANSACTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = $1 AND usename = current_user AND datname = current_database()
  AND xact_start > statement_timestamp() - make_interval(secs => $2)
  AND pid NOT IN (pg_backend_pid(), $3)
"""
_REPORT = """
WITH mended AS (
    DELETE FROM lapse.trouble WHERE reporter = $1 AND state = $2 AND subject <> ALL ($3)
)
INSERT INTO lapse.trouble (reporter, state, subject, error)
SELECT $1, $2, * FROM unnest($3::text[], $4::text[])
ON CONFLICT (subject, reporter, state) DO UPDATE SET error = excluded.error, seen_at = now()
"""


async def beat(session: Session, me: Peer, version: str) -> tuple[int, int, list[Peer], datetime]:
    """Return the catalog's revision, the schema's version, the others alive, and the time."""
    [(revision, schema_version, others, now)] = await session.fetch(
        _BEAT,
        *(me.name, me.role, version, me.scans, me.partitions, me.handlers, me.has_kafka),
        msgspec.json.encode(me.vetoes).decode(),
    )
    return revision, schema_version, msgspec.json.decode(others or "[]", type=list[Peer]), now


async def leave(session: Session, name: str) -> None:
    await session.execute("DELETE FROM lapse.instance WHERE name = $1", name)


async def end_dead_instances(db: Database, silent_for: timedelta) -> dict[str, int]:
    """Remove those that have gone silent, and say how many transactions of each were ended."""
    return {row[0]: row[1] for row in await db.fetch(_END_DEAD_INSTANCES, silent_for)}


async def end_recent_transactions(session: Session, name: str, seconds: float, but: int) -> None:
    """End what an instance has opened in the last `seconds`, but for one server process's."""
    await session.execute(_END_RECENT_TRANSACTIONS, name, seconds, but)


async def report(session: Session, reporter: str, state: str, errors: dict[str, str]) -> None:
    """Replace an instance's list of the definitions that are in a state, with why."""
    texts = list(map(session.storable, errors.values()))
    await session.execute(_REPORT, reporter, state, list(errors), texts)


async def add_receipts(db: Database, batches: Sequence[int]) -> None:
    insert = "INSERT INTO lapse.receipt SELECT unnest($1::bigint[]) ORDER BY 1"
    await db.execute(f"{insert} ON CONFLICT DO NOTHING", batches)


async def take_receipts(db: Database, batches: Sequence[int]) -> list[int]:
    """Those of the batches that have been answered."""
    rows = await db.fetch("DELETE FROM lapse.receipt WHERE id = ANY ($1) RETURNING id", batches)
    return [batch for [batch] in rows]
