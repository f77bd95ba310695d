"""Hints that go through PostgreSQL, and the instances that cannot use Kafka. Neither is truth."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import fleet

_TAKE = """
WITH taken AS (
    DELETE FROM lapse.hint WHERE worker = $1 AND id = ANY (ARRAY(
        SELECT id FROM lapse.hint WHERE worker = $1 ORDER BY id LIMIT $2
    )) RETURNING id, message
) SELECT message FROM taken ORDER BY id
"""
_DEGRADED = """
SELECT name, error, since FROM lapse.trouble JOIN lapse.instance ON name = reporter
WHERE state = 'degraded' AND lapse.is_alive(instance.seen_at) ORDER BY since, name
"""


class Degraded(NamedTuple):
    instance: str
    problem: str
    since: datetime


async def add(db: Database, messages: Sequence[tuple[str, bytes]]) -> None:
    """Each has the name of its worker."""
    insert = (
        "INSERT INTO lapse.hint (worker, message) SELECT * FROM unnest($1::text[], $2::bytea[])"
    )
    await db.execute(insert, *zip(*messages, strict=True))


async def take(db: Database, worker: str, most: int) -> list[bytes]:
    return [message for [message] in await db.fetch(_TAKE, worker, most)]


async def prune(db: Database) -> None:
    """Those whose worker has gone."""
    await db.execute("DELETE FROM lapse.hint WHERE at < now() - interval '15s'")


async def note_degraded(db: Database, instance: str, problem: str | None) -> None:
    async with db.session() as session:
        await fleet.report(session, instance, "degraded", {"kafka": problem} if problem else {})


async def degraded(db: Database) -> list[Degraded]:
    return [Degraded(*row) for row in await db.fetch(_DEGRADED)]
