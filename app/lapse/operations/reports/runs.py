"""History. A run is a batch of firings that one worker took together, with one outcome."""

from datetime import datetime
from typing import get_args

import asyncpg
from pydantic import BaseModel, Field

from lapse.operations import searching
from lapse.operations.paging import (
    LAST_ID,
    USUAL_SIZE,
    Page,
    browse,
    examined_page,
    examining,
    newest_first,
    page_of,
)
from lapse.operations.reports import keys
from lapse.operations.searching import Source
from lapse_runtime.postgres.pool import Database, local_settings
from lapse_runtime.store import history_index
from lapse_runtime.store.claims import Outcome
from lapse_schemas.errors import NotFound

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


class Run(BaseModel):
    id: int
    origin: str
    name: str
    action: str | None
    outcome: str
    attempt: int
    size: int
    keys: list[str] = Field(description="The first three.")
    due_at: datetime = Field(description="The earliest in the batch.")
    started_at: datetime
    lateness_seconds: float
    duration_seconds: float
    worker: str
    error: str | None


class RunFiring(BaseModel):
    key: str
    due_at: datetime
    started_at: datetime
    lateness_seconds: float
    duration_seconds: float


class RunDetail(Run):
    firings: list[RunFiring]


_COLUMNS = """
id, origin, source AS name, action, outcome, attempt, size, keys[:3], started_at, worker, error,
earliest_due_at AS due_at, extract(epoch FROM started_at - earliest_due_at) AS lateness_seconds,
extract(epoch FROM ended_at - started_at) AS duration_seconds"""

_FILTERED = """
($2::text IS NULL OR origin = $2) AND ($3::text IS NULL OR source = $3)
AND ($4::text IS NULL OR outcome = $4)"""
_WITH_KEY = f"""
SELECT {_COLUMNS}
FROM ({history_index.runs_with_key("$6::text", "$1::bigint", _FILTERED)} LIMIT $5) found
ORDER BY id DESC
"""
# Unlike the other lists, this one needs a bitmap scan.
_SEARCHING = local_settings(plan_cache_mode="force_custom_plan", enable_seqscan="off", jit="off")


async def list_runs(
    db: Database,
    name: str | None = None,
    outcome: Outcome | None = None,
    before: int | None = None,
    limit: int = USUAL_SIZE,
    key: str | None = None,
) -> Page[Run]:
    """Newest first. A rare combination of filters may give a short page that has a next one."""
    source = Source.parse(name and await searching.as_stored(db, name))
    arguments = before or LAST_ID, *source, outcome, limit + 1
    if key:
        for spelling in await keys.spellings(db, source, key):
            if found := await _with_key(db, spelling, arguments):
                break
        return page_of([Run(**row) for row in found], limit, lambda run: str(run.id))
    if outcome and outcome != "done":
        walk = f"outcome <> 'done' AND {newest_first('outcome', '$4', '$1')}"
    elif source.name:
        walk = newest_first("source", "$3", "$1")
    else:
        walk = "id < $1 ORDER BY id DESC"
    examined = examining("lapse.run", walk, _FILTERED)
    query = f"SELECT {_COLUMNS}, matches, is_last_examined FROM ({examined} LIMIT $5) found"
    return examined_page(await browse(db, query, *arguments), limit, lambda row: Run(**row))


async def _with_key(db: Database, key: str, arguments: tuple[object, ...]) -> list[asyncpg.Record]:
    async with db.transaction(timeout=120) as session:
        await session.execute(_SEARCHING)
        return await session.fetch(_WITH_KEY, *arguments, key)


async def runs_of_key(db: Database, source: Source, key: str, limit: int) -> list[Run]:
    """Of exactly this key, newest first."""
    return [Run(**row) for row in await _with_key(db, key, (LAST_ID, *source, None, limit))]


async def latest_of_schedule(db: Database, name: str, limit: int) -> list[Run]:
    """Without those of an earlier schedule of the same name."""
    since = await db.fetchval("SELECT created_at FROM lapse.schedule WHERE name = $1", name)
    runs = await list_runs(db, f"schedule.{name}", limit=limit)
    return [run for run in runs.items if since and run.started_at >= since]


async def get_run(db: Database, run_id: int) -> RunDetail:
    if not (run := await db.fetchrow(f"SELECT {_COLUMNS} FROM lapse.run WHERE id = $1", run_id)):
        raise NotFound(f"There is no run {run_id}. History is kept for LAPSE_HISTORY_RETENTION.")
    firings = await db.fetch(
        """
        SELECT key, due_at, started_at, extract(epoch FROM lateness) AS lateness_seconds,
               extract(epoch FROM duration) AS duration_seconds
        FROM lapse.history WHERE run_id = $1""",
        run_id,
    )
    return RunDetail(**run, firings=[RunFiring(**firing) for firing in firings])
