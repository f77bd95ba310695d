from fastapi import APIRouter

from lapse.operations import expiries, undo
from lapse.operations.definitions import edits
from lapse.operations.expiries import StoredExpiry
from lapse.operations.paging import Page, whole
from lapse.operations.undo import Selection, Undone
from lapse.web.access import Db, Operator
from lapse.web.inputs import Body, body_schema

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


@router.post("/{name}/undo/preview", openapi_extra=body_schema(Selection))
async def preview_undo(db: Db, name: str, body: Body) -> Undone:
    """What an undo would do. Nothing is changed."""
    return await undo.preview(db, name, Selection.parse(body))


@router.post("/{name}/undo", openapi_extra=body_schema(Selection))
async def undo_expiry(db: Db, actor: Operator, name: str, body: Body) -> Undone:
    """Put back the rows that it has changed or deleted. Actions are not undone."""
    return await undo.undo(db, name, Selection.parse(body), actor)
