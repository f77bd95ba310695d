from fastapi import APIRouter, Request, Response

from lapse.operations import schedules
from lapse.operations.definitions import edits, schedule_edits
from lapse.operations.paging import Page
from lapse.operations.schedules import Preview, StoredSchedule
from lapse.web.access import Db, Operator
from lapse.web.inputs import Body, Revision, ScheduleFilter, body_schema
from lapse_schemas.definitions import Schedule
from lapse_schemas.errors import Conflict

router = APIRouter(tags=["schedules"])
_SOME_FIELDS = body_schema(Schedule, optional=("action",))


@router.get("/schedules")
async def list_schedules(db: Db, by: ScheduleFilter) -> Page[StoredSchedule]:
    return await schedules.list_schedules(db, by.search, by.group, by.cursor, by.limit)


@router.get("/schedules/{name}")
async def get_schedule(db: Db, name: str, response: Response) -> StoredSchedule:
    schedule = await schedules.get_schedule(db, name)
    response.headers["etag"] = f'"{schedule.revision}"'
    return schedule


@router.put(
    "/schedules/{name}",
    openapi_extra=body_schema(Schedule),
    responses={201: {"model": StoredSchedule}},
)
async def put_schedule(
    db: Db,
    actor: Operator,
    name: str,
    body: Body,
    revision: Revision,
    request: Request,
    response: Response,
) -> StoredSchedule:
    """Create a schedule, or replace it. Fields that are left out get their defaults."""
    if request.headers.get("if-match") == "*" and not await schedules.named_schedules(db, [name]):
        raise Conflict(f"There is no schedule named {name!r:.120} to replace.")
    if await schedule_edits.put_schedule(db, name, schedules.writable(name, body), actor, revision):
        response.status_code = 201
    return await get_schedule(db, name, response)


@router.patch("/schedules/{name}", openapi_extra=_SOME_FIELDS)
async def patch_schedule(
    db: Db, actor: Operator, name: str, body: Body, revision: Revision, response: Response
) -> StoredSchedule:
    """Change some fields. Null puts one back to its default."""
    await schedule_edits.patch_schedule(db, name, schedules.writable(name, body), actor, revision)
    return await get_schedule(db, name, response)


@router.delete("/schedules/{name}", status_code=204)
async def delete_schedule(db: Db, actor: Operator, name: str, revision: Revision) -> None:
    await schedule_edits.delete_schedule(db, name, actor, revision)


@router.post("/schedules/{name}/pause")
async def pause_schedule(
    db: Db, actor: Operator, name: str, revision: Revision, response: Response
) -> StoredSchedule:
    return await patch_schedule(db, actor, name, {"enabled": False}, revision, response)


@router.post("/schedules/{name}/resume")
async def resume_schedule(
    db: Db, actor: Operator, name: str, revision: Revision, response: Response
) -> StoredSchedule:
    return await patch_schedule(db, actor, name, {"enabled": True}, revision, response)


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
