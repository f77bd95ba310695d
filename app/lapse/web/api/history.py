from fastapi import APIRouter, Response

from lapse.operations.paging import Page
from lapse.operations.reports import changes, runs
from lapse.operations.reports.changes import LoggedChange
from lapse.operations.reports.explain import Explanation, explain
from lapse.operations.reports.runs import Run, RunDetail
from lapse.web.access import Db
from lapse.web.answers import exact
from lapse.web.inputs import ChangeFilter, Id, RunFilter

router = APIRouter(tags=["history"])


@router.get("/runs")
async def list_runs(db: Db, by: RunFilter) -> Page[Run]:
    """Batches of firings, newest first. Only a null `next_cursor` ends the list."""
    return await runs.list_runs(db, by.name, by.outcome, by.cursor, by.limit, by.key)


@router.get("/runs/{run_id}")
async def get_run(db: Db, run_id: Id) -> RunDetail:
    return await runs.get_run(db, run_id)


@router.get("/changes", response_model=Page[LoggedChange])
async def list_changes(db: Db, by: ChangeFilter) -> Response:
    return exact(await changes.list_changes(db, by.subject, by.cursor, by.limit, by.search))


@router.get("/explain/{name:key}")
async def explain_firing(
    db: Db, name: str, key: str | None = None, zone: str = "UTC"
) -> Explanation:
    """Why an expiry's row, an action's timer or a schedule has or has not fired."""
    return await explain(db, name, key, zone)
