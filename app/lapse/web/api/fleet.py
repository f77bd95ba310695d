from fastapi import APIRouter, Response

from lapse.operations.paging import Page, whole
from lapse.operations.reports import status
from lapse.operations.reports.overview import Overview, overview
from lapse.operations.reports.status import Instance, Status
from lapse.web.access import Db
from lapse.web.answers import exact

router = APIRouter(tags=["fleet"])


@router.get("/status")
async def get_status(db: Db) -> Status:
    """The same as `lapse status --json`."""
    return await status.status(db)


@router.get("/overview", response_model=Overview)
async def get_overview(db: Db) -> Response:
    """What the console's first page shows."""
    return exact(await overview(db))


@router.get("/instances")
async def list_instances(db: Db) -> Page[Instance]:
    return whole(await status.live_instances(db))
