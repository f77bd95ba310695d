from fastapi import APIRouter, Request, Response

from lapse.operations import schedules
from lapse.operations.definitions import edits, schedule_edits
from lapse.operations.paging import Page
from lapse.operations.schedules import Preview, StoredSchedule
from lapse.web.access import Db, Operator
from lapse.web.answers import exact
from lapse.web.inputs import Body, Revision, ScheduleFilter, body_schema
from lapse_schemas.definitions import Schedule
from lapse_schemas.errors import Conflict

router = APIRouter(tags=["schedules"])
_SOME_FIELDS = body_schema(Schedule, optional=("action",))


@router.get("/schedules", response_model=Page[StoredSchedule])
async def list_schedules(db: Db, by: ScheduleFilter) -> Response:
    return exact(await schedules.list_schedules(db, by.search, by.group, by.cursor, by.limit))


async def _as_stored(db: Db, name: str, status: int = 200) -> Response:
    schedule = await schedules.get_schedule(db, name)
    return exact(schedule, status, {"etag": f'"{schedule.revision}"'})


@router.get("/schedules/{name}", response_model=StoredSchedule)
async def get_schedule(db: Db, name: str) -> Response:
    return await _as_stored(db, name)


@router.put(
    "/schedules/{name}",
    response_model=StoredSchedule,
    openapi_extra=body_schema(Schedule),
    responses={201: {"model": StoredSchedule}},
)
async def put_schedule(
    db: Db, actor: Operator, name: str, body: Body, revision: Revision, request: Request
) -> Response:
    """Create a schedule, or replace it. Fields that are left out get their defaults."""
    if request.headers.get("if-match") == "*" and not await schedules.named_schedules(db, [name]):
        raise Conflict(f"There is no schedule named {name!r:.120} to replace.")
    fields = schedules.writable(name, body)
    is_new = await schedule_edits.put_schedule(db, name, fields, actor, revision)
    return await _as_stored(db, name, 201 if is_new else 200)


@router.patch("/schedules/{name}", response_model=StoredSchedule, openapi_extra=_SOME_FIELDS)
async def patch_schedule(
    db: Db, actor: Operator, name: str, body: Body, revision: Revision
) -> Response:
    """Change some fields. Null puts one back to its default."""
    await schedule_edits.patch_schedule(db, name, schedules.writable(name, body), actor, revision)
    return await _as_stored(db, name)


@router.delete("/schedules/{name}", status_code=204)
async def delete_schedule(db: Db, actor: Operator, name: str, revision: Revision) -> None:
    await schedule_edits.delete_schedule(db, name, actor, revision)


@router.post("/schedules/{name}/pause", response_model=StoredSchedule)
async def pause_schedule(db: Db, actor: Operator, name: str, revision: Revision) -> Response:
    return await patch_schedule(db, actor, name, {"enabled": False}, revision)


@router.post("/schedules/{name}/resume", response_model=StoredSchedule)
async def resume_schedule(db: Db, actor: Operator, name: str, revision: Revision) -> Response:
    return await patch_schedule(db, actor, name, {"enabled": True}, revision)


@router.post("/schedules/{name}/run", status_code=202)
async def run_schedule(db: Db, actor: Operator, name: str) -> dict[str, str]:
    """Fire it now, once, besides its usual times."""
    return {"queued": str(await schedule_edits.run_now(db, name, actor))}


@router.get("/groups")
async def list_groups(db: Db) -> dict[str, int]:
    """How many schedules each group has."""
    return await schedules.groups(db)


@router.post("/groups/{group:key}/pause")
async def pause_group(db: Db, actor: Operator, group: str) -> dict[str, list[str]]:
    return {"paused": list(map(str, await edits.set_group_enabled(db, group, False, actor)))}


@router.post("/groups/{group:key}/resume")
async def resume_group(db: Db, actor: Operator, group: str) -> dict[str, list[str]]:
    return {"resumed": list(map(str, await edits.set_group_enabled(db, group, True, actor)))}


@router.post("/preview", openapi_extra=_SOME_FIELDS)
async def preview_schedule(db: Db, body: Body, name: str | None = None) -> Preview:
    """Read a schedule in English, with its next five firings. Nothing is stored.

    With `name`, the firings are those that an edit of that schedule would give.
    """
    return await schedules.preview(db, body, name)
