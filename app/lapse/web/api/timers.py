from fastapi import APIRouter, Response

from lapse.operations import timers
from lapse.operations.paging import Page
from lapse.operations.timers import Setting, Timer
from lapse.web.access import Db, Operator
from lapse.web.inputs import Body, TimerFilter, body_schema

router = APIRouter(prefix="/timers", tags=["timers"])
_ONE = "/{action}/{key:key}"


@router.get("")
async def list_timers(db: Db, by: TimerFilter) -> Page[Timer]:
    """Soonest first; or with a prefix, in the order of their keys."""
    return await timers.list_timers(db, by.action, by.prefix, by.cursor, by.limit)


@router.get(_ONE)
async def get_timer(db: Db, action: str, key: str) -> Timer:
    return await timers.get_timer(db, action, key)


@router.put(_ONE, openapi_extra=body_schema(Setting), responses={201: {"model": Timer}})
async def set_timer(
    db: Db, actor: Operator, action: str, key: str, body: Body, response: Response
) -> Timer:
    """Set a timer, or move it."""
    timer, is_new = await timers.set_timer(db, action, key, body, actor)
    response.status_code = 201 if is_new else 200
    return timer


@router.delete(_ONE, status_code=204)
async def cancel_timer(db: Db, actor: Operator, action: str, key: str) -> None:
    """404 if there is no such timer, or if it was already claimed."""
    await timers.cancel_timer(db, action, key, actor)
