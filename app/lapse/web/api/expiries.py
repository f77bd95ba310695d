from fastapi import APIRouter

from lapse.operations import expiries
from lapse.operations.definitions import edits
from lapse.operations.expiries import StoredExpiry
from lapse.operations.paging import Page, whole
from lapse.web.access import Db, Operator

router = APIRouter(prefix="/expiries", tags=["expiries"])


@router.get("")
async def list_expiries(db: Db) -> Page[StoredExpiry]:
    return whole(await expiries.list_expiries(db))


@router.get("/{name}")
async def get_expiry(db: Db, name: str) -> StoredExpiry:
    return await expiries.get_expiry(db, name)


@router.post("/{name}/pause")
async def pause_expiry(db: Db, actor: Operator, name: str) -> StoredExpiry:
    await edits.set_enabled(db, name, False, actor, ["expiry"])
    return await get_expiry(db, name)


@router.post("/{name}/resume")
async def resume_expiry(db: Db, actor: Operator, name: str) -> StoredExpiry:
    """It catches up on the rows that fell due meanwhile."""
    await edits.set_enabled(db, name, True, actor, ["expiry"])
    return await get_expiry(db, name)
