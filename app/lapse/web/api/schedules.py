from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from lapse.operations import backfills, schedules
from lapse.operations.definitions import edits, schedule_edits
from lapse.operations.paging import Page
from lapse.operations.schedules import Preview, StoredSchedule
from lapse.web.access import Db, Operator
from lapse.web.answers import exact
from lapse.web.inputs import Body, Revision, ScheduleFilter, body_schema
from lapse_runtime.store.backfills import Backfill
from lapse_runtime.store.schedules import calendars
from lapse_schemas.definitions import Calendar, Ref, Schedule
from lapse_schemas.errors import Conflict, Invalid, Mistake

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


class NewSchedule(Schedule):
    name: str


@router.post(
    "/schedules",
    status_code=201,
    response_model=StoredSchedule,
    openapi_extra=body_schema(NewSchedule),
    responses={200: {"model": StoredSchedule}},
)
async def create_schedule(db: Db, actor: Operator, body: Body) -> Response:
    """412 if the name is taken, unless by this very schedule: then a repeat answers 200."""
    if not isinstance(name := body.get("name"), str):
        raise Invalid(Mistake("", "name", "is required."))
    is_new = await schedule_edits.create_schedule(db, name, schedules.writable(name, body), actor)
    return await _as_stored(db, name, 201 if is_new else 200)


@router.put(
    "/schedules/{name:key}",  # so that a slash in it is refused with the reason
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
    await schedule_edits.patch_schedule(db, name, {"enabled": False}, actor, revision)
    await edits.set_enabled(db, name, False, actor, ["schedule"])  # if it was its group's pause
    return await _as_stored(db, name)


@router.post("/schedules/{name}/resume", response_model=StoredSchedule)
async def resume_schedule(db: Db, actor: Operator, name: str, revision: Revision) -> Response:
    return await patch_schedule(db, actor, name, {"enabled": True}, revision)


class Queued(BaseModel):
    queued: str
    waits_for: list[str] = Field(description="What keeps it from starting now, in sentences.")


@router.post("/schedules/{name}/run", status_code=202)
async def run_schedule(db: Db, actor: Operator, name: str) -> Queued:
    """Fire it now, once, besides its usual times."""
    ref = await schedule_edits.run_now(db, name, actor)
    return Queued(queued=str(ref), waits_for=await schedules.obstacles(db, [ref]))


@router.post("/schedules/{name}/backfill", openapi_extra=body_schema(backfills.Request))
async def start_backfill(db: Db, actor: Operator, name: str, body: Body) -> backfills.Slots:
    """Run past slots in order, each with its own `due_at`. With `dry_run`, only count them."""
    return await backfills.backfill(db, name, backfills.Request.parse(body), actor)


@router.get("/schedules/{name}/backfill")
async def get_backfill(db: Db, name: str) -> Backfill:
    """404 once it is over."""
    return await backfills.progress(db, name)


@router.delete("/schedules/{name}/backfill")
async def cancel_backfill(db: Db, actor: Operator, name: str) -> dict[str, int]:
    return {"cancelled": await backfills.cancel(db, name, actor)}


@router.get("/calendars")
async def list_calendars(db: Db) -> dict[str, Calendar]:
    async with db.session() as session:
        return await calendars(session)


@router.get("/groups")
async def list_groups(db: Db) -> dict[str, int]:
    """How many schedules each group has."""
    return await schedules.groups(db)


@router.post("/groups/pause", name="pause_group_by_query")
@router.post("/groups/{group:key}/pause")
async def pause_group(db: Db, actor: Operator, group: str) -> dict[str, list[str]]:
    return {"paused": _names(await edits.set_group_enabled(db, group, False, actor))}


@router.post("/groups/resume", name="resume_group_by_query")
@router.post("/groups/{group:key}/resume")
async def resume_group(db: Db, actor: Operator, group: str) -> dict[str, list[str]]:
    """Schedules that were paused singly stay paused."""
    resumed = await edits.set_group_enabled(db, group, True, actor)
    return {
        "resumed": _names(resumed),
        "paused_singly": _names(await edits.paused_singly(db, group)),
    }


@router.post("/groups/run", status_code=202, name="run_group_by_query")
@router.post("/groups/{group:key}/run", status_code=202)
async def run_group(db: Db, actor: Operator, group: str) -> dict[str, list[str]]:
    """Fire each of its schedules that is not paused now, once."""
    refs = await schedule_edits.run_group_now(db, group, actor)
    return {"queued": _names(refs), "waits_for": await schedules.obstacles(db, refs)}


def _names(refs: list[Ref]) -> list[str]:
    return list(map(str, refs))


@router.post("/preview", openapi_extra=_SOME_FIELDS)
async def preview_schedule(db: Db, body: Body, name: str | None = None) -> Preview:
    """Read a schedule in English, with its next five firings. Nothing is stored.

    With `name`, the firings are those that saving it under that name would give.
    """
    return await schedules.preview(db, body, name)
