"""Processes that cannot use Kafka, so that their hints go through PostgreSQL."""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import bypass
from lapse_runtime.store.concerns.concern import Concern


async def find(db: Database) -> list[Concern]:
    if not (degraded := await bypass.degraded(db)):
        return []
    first, *others = degraded
    who = f"{first.instance} and {len(others)} more" if others else first.instance
    summary = f"is bypassed by {who}. Deadlines still fire, through PostgreSQL alone (degraded)"
    return [
        Concern(
            state="degraded", name="Kafka", summary=summary, cause=first.problem, since=first.since
        )
    ]
