"""The console's pages. They only read: their buttons and forms call the API."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from lapse.operations import (
    action_states,
    dead_letters,
    expiries,
    failures,
    schedules,
    searching,
    subscriptions,
    timers,
    tokens,
    undo,
)
from lapse.operations.definitions import stored
from lapse.operations.json_output import jsonable
from lapse.operations.paging import LARGEST_SIZE, page_of
from lapse.operations.reports import changes, keys, runs
from lapse.operations.reports.explain import explain, holders_of
from lapse.operations.reports.overview import overview
from lapse.operations.reports.remote_clients import remote_clients
from lapse.web import access, charts
from lapse.web.access import Db, TokenHolder
from lapse.web.api.events import LetterFilter
from lapse.web.inputs import (
    ChangeFilter,
    FailureFilter,
    Id,
    RunFilter,
    ScheduleFilter,
    TimerFilter,
)
from lapse.web.rendering import render, zone_of
from lapse_runtime.store import backfills, health
from lapse_runtime.store.schedules import calendars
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
    groups, group = (
        await schedules.groups(db),
        by.group and await schedules.group_state(db, by.group),
    )
    return render(request, "schedules", page=page, by=by, groups=groups, group=group)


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
        runs=await runs.latest_of_schedule(db, schedule.name, RECENT),
        backfill=await backfills.find(db, schedule.name),
        changes=await changes.list_changes(db, f"schedule.{schedule.name}", limit=RECENT),
    )


async def _action_names(db: Db) -> list[str]:
    async with db.session() as session:
        return sorted(await stored.known_actions(session))


async def _editor(db: Db, request: Request, shown: Schedule, **context: Any) -> Response:
    async with db.session() as session:
        known_calendars = await calendars(session)
    return render(
        request,
        "schedule",
        fields=jsonable(shown),
        actions=await _action_names(db),
        groups=await schedules.groups(db),
        calendars=list(known_calendars),
        **context,
    )


@_signed_in.get("/expiries")
async def expiries_page(db: Db, request: Request) -> Response:
    return render(request, "expiries", expiries=await expiries.list_expiries(db))


@_signed_in.get("/expiries/{name}/undo")
async def undo_page(
    db: Db, request: Request, name: str, since: str = "", key: str = ""
) -> Response:
    expiry, found, mistake = await expiries.get_expiry(db, name), None, None
    asked = {"since": since.strip() or None, "keys": [key] if key else None}
    if any(asked.values()):
        try:
            found = await undo.preview(db, f"expiry.{expiry.name}", undo.Selection.parse(asked))
        except LapseError as error:
            mistake = str(error)
    return render(
        request, "undo", expiry=expiry, since=since, key=key, found=found, mistake=mistake
    )


@_signed_in.get("/actions")
async def actions_page(db: Db, request: Request) -> Response:
    actions = await action_states.list_actions(db)
    clients = await remote_clients(db, [each.name for each in actions if each.kind == "remote"])
    return render(request, "actions", actions=actions, clients=clients)


@_signed_in.get("/events")
async def events_page(db: Db, request: Request, by: LetterFilter) -> Response:
    selection = dead_letters.Selection(name=by.name)
    page = await dead_letters.list_letters(db, selection, by.cursor, by.limit)
    readings = await subscriptions.list_subscriptions(db)
    return render(request, "events", page=page, by=by, readings=readings)


@_signed_in.get("/timers")
async def timers_page(db: Db, request: Request, by: TimerFilter) -> Response:
    page = await timers.list_timers(db, by.action, by.prefix, by.cursor, by.limit)
    return render(request, "timers", page=page, by=by, actions=await _action_names(db))


@_signed_in.get("/runs")
async def runs_page(db: Db, request: Request, by: RunFilter) -> Response:
    page = await runs.list_runs(db, by.name, by.outcome, by.cursor, by.limit, by.key)
    return render(request, "runs", page=page, by=by)


@_signed_in.get("/runs/{run_id}")
async def run_page(
    db: Db, request: Request, run_id: Id, key: str = "", cursor: Annotated[int, Query(ge=0)] = 0
) -> Response:
    run = await runs.get_run(db, run_id)
    typed = await keys.spellings(db, searching.Source(run.origin, run.name), key) if key else [""]
    firings = [each for each in run.firings if each.key in typed] or [
        each for each in run.firings if any(part in each.key for part in typed)
    ]
    page = page_of(firings[cursor:], LARGEST_SIZE, lambda _: str(cursor + LARGEST_SIZE))
    return render(request, "run", run=run, key=key, page=page)


@_signed_in.get("/failures")
async def failures_page(db: Db, request: Request, by: FailureFilter) -> Response:
    await failures.review_rows(db)
    groups, chosen = await health.parked_groups(db), searching.Source.parse(by.name)
    shown = [each for each in groups if not by.name or str(chosen) in (each.name, str(each.ref))]
    # The list stops where the counts did, so that both tell of the same failures.
    up_to = max((group.newest_id for group in shown), default=None)
    selection = failures.Selection(name=by.name, action=by.action, up_to=up_to)
    page = await failures.list_failures(db, selection, by.cursor, by.limit)
    return render(request, "failures", page=page, by=by, groups=groups, shown=shown)


@_signed_in.get("/changes")
async def changes_page(db: Db, request: Request, by: ChangeFilter) -> Response:
    page = await changes.list_changes(db, by.subject, by.cursor, by.limit, by.search)
    return render(request, "changes", page=page, by=by)


@_signed_in.get("/explain")
async def explain_page(db: Db, request: Request, name: str = "", key: str = "") -> Response:
    found, mistake = None, None
    holders = await holders_of(db, key) if key and not name.strip() else []
    name = holders[0] if len(holders) == 1 else name.strip()
    if name:
        try:
            found = await explain(db, name, key or None, zone_of(request).key)
        except LapseError as error:
            mistake = str(error)
    elif key:
        mistake = f"No timer or past firing has the whole key {key!r}. For a row, name its expiry."
    return render(
        request, "explain", name=name, key=key, found=found, mistake=mistake, holders=holders
    )


@_signed_in.get("/tokens", dependencies=[Depends(access.admin)])
async def tokens_page(db: Db, request: Request) -> Response:
    return render(request, "tokens", tokens=await tokens.list_tokens(db))


router.include_router(_signed_in)
