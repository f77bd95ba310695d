from fastapi import APIRouter, Response

from lapse.operations import timers
from lapse.operations.paging import Page
from lapse.operations.timers import Setting, Timer
from lapse.web.access import Db, Operator
from lapse.web.answers import exact
from lapse.web.inputs import Body, TimerFilter, body_schema

router = APIRouter(prefix="/timers", tags=["timers"])
_ONE = "/{action}/{key:key}"


@router.get("", response_model=Page[Timer])
async def list_timers(db: Db, by: TimerFilter) -> Response:
    """Soonest first; or with a prefix, in the order of their keys."""
    return exact(await timers.list_timers(db, by.action, by.prefix, by.cursor, by.limit))


@router.get(_ONE, response_model=Timer)
async def get_timer(db: Db, action: str, key: str) -> Response:
    return exact(await timers.get_timer(db, action, key))


@router.put(
    _ONE,
    response_model=Timer,
    openapi_extra=body_schema(Setting),
    responses={201: {"model": Timer}},
)
async def set_timer(db: Db, actor: Operator, action: str, key: str, body: Body) -> Response:
    """Set a timer, or move it."""
    timer, is_new = await timers.set_timer(db, action, key, body, actor)
    return exact(timer, 201 if is_new else 200)


@router.delete(_ONE, status_code=204)
async def cancel_timer(db: Db, actor: Operator, action: str, key: str) -> None:
    """404 if there is no such timer, or if it was already claimed."""
    await timers.cancel_timer(db, action, key, actor)
