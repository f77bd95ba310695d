from fastapi import APIRouter

from lapse.operations.definitions import stored
from lapse.operations.paging import Page, whole
from lapse.operations.reports import status
from lapse.operations.reports.overview import Overview, overview
from lapse.operations.reports.status import Instance, Status
from lapse.web.access import Db

router = APIRouter(tags=["fleet"])


@router.get("/status")
async def get_status(db: Db) -> Status:
    """The same as `lapse status --json`."""
    return await status.status(db)


@router.get("/overview")
async def get_overview(db: Db) -> Overview:
    """What the console's first page shows."""
    return await overview(db)


@router.get("/instances")
async def list_instances(db: Db) -> Page[Instance]:
    return whole(await status.live_instances(db))


@router.get("/actions")
async def list_actions(db: Db) -> Page[str]:
    """The names that schedules and timers may use."""
    async with db.session() as session:
        return whole(sorted(await stored.known_actions(session)))
