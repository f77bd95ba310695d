from typing import Any

from fastapi import APIRouter, Response

from lapse.operations import bulk_timers, timers
from lapse.operations.bulk_timers import ManyTimers, TimersSet
from lapse.operations.paging import Page
from lapse.operations.timers import Setting, Timer, WaitingTimer
from lapse.web.access import Db, Operator
from lapse.web.answers import exact
from lapse.web.inputs import Body, TimerFilter, body_schema

router = APIRouter(prefix="/timers", tags=["timers"])
_ONE = "/{action}/{key:key}"
# Browsers and proxies take `..` out of a path, even when it is encoded, so `?key=` serves too.
_ONE_BY_QUERY = "/{action}"
_SETTING: dict[str, Any] = {
    "response_model": Timer,
    "openapi_extra": body_schema(Setting),
    "responses": {201: {"model": Timer}},
}


@router.get("", response_model=Page[WaitingTimer])
async def list_timers(db: Db, by: TimerFilter) -> Response:
    """Soonest first; or with a prefix, in the order of their keys."""
    return exact(await timers.list_timers(db, by.action, by.prefix, by.cursor, by.limit))


@router.get(_ONE_BY_QUERY, response_model=Timer, name="get_timer_by_query")
@router.get(_ONE, response_model=Timer)
async def get_timer(db: Db, action: str, key: str = "") -> Response:
    return exact(await timers.get_timer(db, action, key))


@router.put(_ONE_BY_QUERY, name="set_timer_by_query", **_SETTING)
@router.put(_ONE, **_SETTING)
async def set_timer(db: Db, actor: Operator, action: str, key: str, body: Body) -> Response:
    """Set a timer, or move it."""
    timer, is_new = await timers.set_timer(db, action, key, body, actor)
    return exact(timer, 201 if is_new else 200)


@router.post("/{action}", openapi_extra=body_schema(ManyTimers))
async def set_timers(db: Db, actor: Operator, action: str, body: Body) -> TimersSet:
    """Set or move many timers, all or none."""
    return await bulk_timers.set_timers(db, action, body, actor)


@router.delete(_ONE_BY_QUERY, status_code=204, name="cancel_timer_by_query")
@router.delete(_ONE, status_code=204)
async def cancel_timer(db: Db, actor: Operator, action: str, key: str = "") -> None:
    """404 if there is no such timer, or if it was already claimed."""
    await timers.cancel_timer(db, action, key, actor)
