"""History. A run is a batch of firings that one worker took together, with one outcome."""

from datetime import datetime
from typing import get_args

from pydantic import BaseModel, Field

from lapse.operations.paging import LAST_ID, USUAL_SIZE, Page, browse, newest_first, page_of
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.claims import Outcome
from lapse_schemas.errors import NotFound

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
MOST_EXAMINED = 50_000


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

# One index serves one filter. The other is tested on a bounded stretch, whose last row is returned
# too, to go on from.
_LIST = f"""
SELECT {_COLUMNS}, matches, place = {MOST_EXAMINED} AS is_last_examined FROM (
    SELECT * FROM (
        SELECT *, row_number() OVER () AS place,
               coalesce(source = $2::text, true) AND coalesce(outcome = $3::text, true) AS matches
        FROM (SELECT * FROM lapse.run WHERE {{walk}} LIMIT {MOST_EXAMINED}) examined
    ) tested WHERE matches OR place = {MOST_EXAMINED} LIMIT $4
) found
"""


async def list_runs(
    db: Database,
    name: str | None = None,
    outcome: Outcome | None = None,
    before: int | None = None,
    limit: int = USUAL_SIZE,
) -> Page[Run]:
    """Newest first. A rare combination of filters may give a short page that has a next one."""
    if outcome and outcome != "done":
        walk = f"outcome <> 'done' AND {newest_first('outcome', '$3', '$1')}"
    elif name:
        walk = newest_first("source", "$2", "$1")
    else:
        walk = "id < $1 ORDER BY id DESC"
    query = _LIST.format(walk=walk)
    rows = await browse(db, query, before or LAST_ID, name or None, outcome, limit + 1)
    page = page_of([Run(**row) for row in rows if row["matches"]], limit, lambda run: str(run.id))
    if not page.next_cursor and rows and rows[-1]["is_last_examined"]:
        page.next_cursor = str(rows[-1]["id"])
    return page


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
