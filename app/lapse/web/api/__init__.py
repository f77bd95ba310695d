"""The REST API. Every route needs a token, and those that change something an operator's."""

from fastapi import APIRouter, Depends

from lapse.web import access, problems
from lapse.web.api import (
    action_controls,
    events,
    expiries,
    failures,
    fleet,
    history,
    owners,
    remote,
    schedules,
    timers,
    tokens,
)

_schema = problems.Problem.model_json_schema()
_schema["properties"]["errors"]["items"] = _schema.pop("$defs")["FieldError"]
_PROBLEM = {"description": "A problem.", "content": {problems.MEDIA_TYPE: {"schema": _schema}}}

router = APIRouter(
    prefix="/api",
    dependencies=[Depends(access.viewer)],
    responses={"4XX": _PROBLEM, "503": _PROBLEM},
)
for _part in (
    action_controls,
    events,
    expiries,
    failures,
    fleet,
    history,
    owners,
    remote,
    schedules,
    timers,
    tokens,
):
    router.include_router(_part.router)
