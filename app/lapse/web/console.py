"""The console's pages. They only read: their buttons and forms call the API."""

from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from lapse.operations import expiries, failures, schedules, timers, tokens
from lapse.operations.definitions import stored
from lapse.operations.json_output import jsonable
from lapse.operations.reports import changes, runs
from lapse.operations.reports.explain import explain
from lapse.operations.reports.overview import overview
from lapse.web import access, charts
from lapse.web.access import Db, TokenHolder
from lapse.web.inputs import (
    ChangeFilter,
    FailureFilter,
    Id,
    RunFilter,
    ScheduleFilter,
    TimerFilter,
)
from lapse.web.rendering import render
from lapse_runtime.store import health
from lapse_schemas.definitions import Schedule
from lapse_schemas.errors import LapseError

RECENT = 5

router = APIRouter(include_in_schema=False)
_signed_in = APIRouter(dependencies=[Depends(access.viewer)])


@router.get("/sign-in")
async def sign_in_page(request: Request) -> Response:
    return render(request, "sign_in")


@router.post("/sign-in", status_code=204)
async def sign_in(db: Db, holder: TokenHolder, request: Request, response: Response) -> None:
    """The token comes in a header, which another site cannot make a browser send."""
    response.set_cookie(
        access.cookie_name(db),
        await tokens.sign_in(db, holder),
        max_age=int(tokens.SIGNED_IN_FOR.total_seconds()),
        httponly=True,
        samesite="lax",
        # The browser knows of TLS that ends at a proxy, where we do not.
        secure=request.headers.get("origin", "").startswith("https:"),
    )


@_signed_in.post("/sign-out", status_code=204)
async def sign_out(db: Db, request: Request, response: Response) -> None:
    await tokens.sign_out(db, request.cookies.get(access.cookie_name(db), ""))
    response.delete_cookie(access.cookie_name(db))


@_signed_in.get("/")
async def overview_page(db: Db, request: Request) -> Response:
    found = await overview(db)
    return render(
        request,
        "overview",
        overview=found,
        throughput=charts.throughput(found.activity),
        lateness=charts.lateness(found.activity),
    )


@_signed_in.get("/schedules")
async def schedules_page(db: Db, request: Request, by: ScheduleFilter) -> Response:
    page = await schedules.list_schedules(db, by.search, by.group, by.cursor, by.limit)
    return render(request, "schedules", page=page, by=by, groups=await schedules.groups(db))


@_signed_in.get("/new-schedule")
async def new_schedule_page(db: Db, request: Request) -> Response:
    return await _editor(db, request, Schedule.model_construct(action=""), schedule=None)


@_signed_in.get("/schedules/{name}")
async def schedule_page(db: Db, request: Request, name: str) -> Response:
    schedule = await schedules.get_schedule(db, name)
    return await _editor(
        db,
        request,
        schedule,
        schedule=schedule,
        runs=await runs.list_runs(db, schedule.name, limit=RECENT),
        changes=await changes.list_changes(db, f"schedule.{schedule.name}", limit=RECENT),
    )


async def _action_names(db: Db) -> list[str]:
    async with db.session() as session:
        return sorted(await stored.known_actions(session))


async def _editor(db: Db, request: Request, shown: Schedule, **context: Any) -> Response:
    return render(
        request,
        "schedule",
        fields=jsonable(shown),
        actions=await _action_names(db),
        groups=await schedules.groups(db),
        **context,
    )


@_signed_in.get("/expiries")
async def expiries_page(db: Db, request: Request) -> Response:
    return render(request, "expiries", expiries=await expiries.list_expiries(db))


@_signed_in.get("/timers")
async def timers_page(db: Db, request: Request, by: TimerFilter) -> Response:
    page = await timers.list_timers(db, by.action, by.prefix, by.cursor, by.limit)
    return render(request, "timers", page=page, by=by, actions=await _action_names(db))


@_signed_in.get("/runs")
async def runs_page(db: Db, request: Request, by: RunFilter) -> Response:
    page = await runs.list_runs(db, by.name, by.outcome, by.cursor, by.limit)
    return render(request, "runs", page=page, by=by)


@_signed_in.get("/runs/{run_id}")
async def run_page(db: Db, request: Request, run_id: Id) -> Response:
    return render(request, "run", run=await runs.get_run(db, run_id))


@_signed_in.get("/failures")
async def failures_page(db: Db, request: Request, by: FailureFilter) -> Response:
    page = await failures.list_failures(db, failures.Selection(name=by.name), by.cursor, by.limit)
    return render(request, "failures", page=page, by=by, groups=await health.parked_groups(db))


@_signed_in.get("/changes")
async def changes_page(db: Db, request: Request, by: ChangeFilter) -> Response:
    page = await changes.list_changes(db, by.subject, by.cursor, by.limit)
    return render(request, "changes", page=page, by=by)


@_signed_in.get("/explain")
async def explain_page(db: Db, request: Request, name: str = "", key: str = "") -> Response:
    try:
        found, mistake = await explain(db, name.strip(), key or None) if name else None, None
    except LapseError as error:
        found, mistake = None, str(error)
    return render(request, "explain", name=name, key=key, found=found, mistake=mistake)


@_signed_in.get("/tokens", dependencies=[Depends(access.admin)])
async def tokens_page(db: Db, request: Request) -> Response:
    return render(request, "tokens", tokens=await tokens.list_tokens(db))


router.include_router(_signed_in)
