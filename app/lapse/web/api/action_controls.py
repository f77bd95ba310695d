from fastapi import APIRouter

from lapse.operations import action_states
from lapse.operations.action_states import ActionState
from lapse.operations.definitions import edits
from lapse.operations.paging import Page, whole
from lapse.web.access import Db, Operator

router = APIRouter(prefix="/actions", tags=["actions"])


@router.get("")
async def list_actions(db: Db) -> Page[ActionState]:
    return whole(await action_states.list_actions(db))


@router.get("/{name}")
async def get_action(db: Db, name: str) -> ActionState:
    return await action_states.get_action(db, name)


@router.post("/{name}/pause")
async def pause_action(db: Db, actor: Operator, name: str) -> ActionState:
    """Its firings wait, and use up no attempts. Those that are running go on to their end."""
    await edits.set_enabled(db, name, False, actor, ["action"])
    return await get_action(db, name)


@router.post("/{name}/resume")
async def resume_action(db: Db, actor: Operator, name: str) -> ActionState:
    """It catches up on the firings that fell due meanwhile."""
    await edits.set_enabled(db, name, True, actor, ["action"])
    return await get_action(db, name)
