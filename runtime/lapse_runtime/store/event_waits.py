"""Timers that wait for their events, since a cancel may be among those not yet read."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

from lapse_runtime.postgres.pool import Database

MOST_COUNTED = 10_000


def may_fire(action: str) -> str:
    """A condition on a row of `lapse.timer`, for a statement that claims the timers of `action`.

    An event that met a lock has been read but not yet applied, so its timer waits too.
    """
    return f"""(NOT keyed OR due_at <= (SELECT lapse.events_read_until({action}))
                AND key NOT IN (SELECT key FROM lapse.postponed WHERE action = {action}))"""


# Each with the offsets in the latest topic of its name, since one may be deleted and made again.
_AWAITED = """
SELECT id, coalesce(topic, $1), topic_id, partitions, offsets FROM lapse.feed LEFT JOIN LATERAL (
    SELECT topic_id, array_agg(partition) AS partitions, array_agg(next_offset) AS offsets
    FROM lapse.stream WHERE stream.feed = feed.id GROUP BY topic_id ORDER BY max(id) DESC LIMIT 1
) latest ON true WHERE id IN (SELECT feed FROM lapse.awaited_feed)
"""
_NOTE = """
INSERT INTO lapse.feed_progress AS old {} ORDER BY 1
ON CONFLICT (feed) DO UPDATE SET read_until = greatest(old.read_until, excluded.read_until),
                                 obstacle = excluded.obstacle, seen_at = excluded.seen_at
"""
_NOTE_PROGRESS = _NOTE.format(
    "SELECT *, now() FROM unnest($1::integer[], $2::timestamptz[], $3::text[])"
)
_NOTE_OBSTACLE = _NOTE.format("SELECT id, NULL, $1, now() FROM lapse.feed")
_NOTE_NO_KAFKA = _NOTE.format("""
    SELECT id, CASE WHEN id NOT IN (SELECT feed FROM lapse.stream) THEN now() END,
           'no producer has LAPSE_KAFKA_BROKERS', now()
    FROM lapse.feed
    WHERE NOT EXISTS (SELECT FROM lapse.instance WHERE has_kafka AND lapse.is_alive(seen_at))""")
_BEHIND = """
SELECT action, definition, coalesce(topic, $1) AS topic, read_until, fires_until,
       CASE WHEN is_paused THEN 'the subscription is paused'
            WHEN seen_at > now() - interval '45s' AND EXISTS (
                SELECT FROM lapse.instance WHERE scans AND lapse.is_alive(instance.seen_at)
            ) THEN obstacle
            ELSE 'no producer is reading it' END AS obstacle
FROM lapse.awaited_feed WHERE fires_until < now()
"""
_HOLDING = f"""
SELECT DISTINCT ON (action) behind.*, timers, since FROM ({_BEHIND}) behind, LATERAL (
    SELECT count(*) AS timers, min(run_at) AS since FROM (
        SELECT run_at FROM lapse.timer
        WHERE id > 0 AND action = behind.action AND run_at > fires_until AND run_at <= now()
          AND keyed AND due_at > fires_until
        LIMIT {MOST_COUNTED}
    ) waiting
) counted WHERE timers > 0 ORDER BY action, fires_until
"""
_HOLDING_ONE = f"""{_BEHIND} AND action = $2 AND fires_until < (
    SELECT due_at FROM lapse.timer WHERE keyed AND action = $2 AND key = $3 AND run_at <= now()
) ORDER BY fires_until LIMIT 1
"""


class AwaitedFeed(NamedTuple):
    id: int
    topic: str
    topic_id: UUID | None
    offsets: dict[int, int]  # by partition


class Progress(NamedTuple):
    feed: int
    read_until: datetime | None  # None if there is no news
    obstacle: str


class Wait(NamedTuple):
    action: str
    definition: str
    topic: str
    read_until: datetime | None
    fires_until: datetime
    obstacle: str
    timers: int = 0  # those that are due, counted up to MOST_COUNTED
    since: datetime | None = None

    def __str__(self) -> str:
        until = self.read_until and f"{self.read_until.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        state = f"is read only up to {until}" if until else "is not known to be read"
        return (
            f"The topic {self.topic} {state}: {self.obstacle}. "
            f"To bound the wait, give [{self.definition}] a `max_wait`."
        )


async def awaited_feeds(db: Database) -> tuple[datetime, list[AwaitedFeed]]:
    """The database's time, and the feeds that some action's timers wait for."""
    async with db.session() as session:
        rows = await session.fetch(_AWAITED, db.settings.topic("commands"))
        now = await session.fetchval("SELECT statement_timestamp()")
    return now, [
        AwaitedFeed(id, topic, topic_id, dict(zip(partitions or [], offsets or [], strict=True)))
        for id, topic, topic_id, partitions, offsets in rows
    ]


async def note_progress(db: Database, progress: Sequence[Progress]) -> None:
    if progress:
        await db.execute(_NOTE_PROGRESS, *zip(*progress, strict=True))


async def note_obstacle(db: Database, obstacle: str) -> None:
    await db.execute(_NOTE_OBSTACLE, obstacle)


async def note_no_kafka(db: Database) -> None:
    """An installation that has never read a topic, and has no Kafka, has no events to wait for."""
    await db.execute(_NOTE_NO_KAFKA)


async def holding(db: Database) -> list[Wait]:
    """For each action with timers that are due and wait, the feed that is furthest behind."""
    return [Wait(*row) for row in await db.fetch(_HOLDING, db.settings.topic("commands"))]


async def wait_of(db: Database, action: str, key: str) -> Wait | None:
    """What holds this timer, if it is due."""
    row = await db.fetchrow(_HOLDING_ONE, db.settings.topic("commands"), action, key)
    return Wait(*row) if row else None
