from collections.abc import Awaitable

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel

from lapse.operations import remote
from lapse.operations.remote import Attempts, ClaimedFiring, Claiming, Failing, Finishing, Vetoing
from lapse.web.access import REMOTE, Db, Runner
from lapse.web.inputs import Body, body_schema

router = APIRouter(tags=[REMOTE])


class Claimed(BaseModel):
    items: list[ClaimedFiring]


class Finished(BaseModel):
    count: int


class Held(BaseModel):
    tokens: list[str]


@router.post("/actions/{name}/claim", response_model=Claimed, openapi_extra=body_schema(Claiming))
async def claim_firings(request: Request, holder: Runner, name: str, body: Body) -> Response:
    """Start due firings of a remote action. If there are none, wait up to `wait` for some."""
    state = request.app.state
    if not hasattr(state, "claimer"):
        state.claimer = remote.Claimer(state.node)
    items = await state.claimer.claim(name, Claiming.parse(body), holder, request.is_disconnected)
    return Response(msgspec.json.encode({"items": items}), media_type="application/json")


@router.post("/firings/heartbeat", openapi_extra=body_schema(Attempts))
async def renew_firings(db: Db, holder: Runner, body: Body) -> Held:
    """Renew attempts, and list those that are still held."""
    return Held(tokens=await remote.heartbeat(db, Attempts.parse(body), holder))


@router.post("/firings/release", status_code=204, openapi_extra=body_schema(Attempts))
async def release_firings(db: Db, holder: Runner, body: Body) -> None:
    """Give attempts back, without using up a retry."""
    await remote.release(db, Attempts.parse(body), holder)


@router.post("/firings/finish", status_code=204, openapi_extra=body_schema(Finishing))
async def finish_firing(db: Db, holder: Runner, body: Body) -> None:
    """409 if the attempt is no longer held."""
    await _while_held(remote.finish(db, Finishing.parse(body), holder))


@router.post("/firings/finish-many", openapi_extra=body_schema(Attempts))
async def finish_firings(db: Db, holder: Runner, body: Body) -> Finished:
    """Finish those of the attempts that are still held, and say how many they were."""
    return Finished(count=await remote.finish_many(db, Attempts.parse(body), holder))


@router.post("/firings/fail", status_code=204, openapi_extra=body_schema(Failing))
async def fail_firing(db: Db, holder: Runner, body: Body) -> None:
    """409 if the attempt is no longer held."""
    await _while_held(remote.fail(db, Failing.parse(body), holder))


@router.post("/firings/veto", status_code=204, openapi_extra=body_schema(Vetoing))
async def veto_firing(db: Db, holder: Runner, body: Body) -> None:
    """409 if the attempt is no longer held."""
    await _while_held(remote.veto(db, Vetoing.parse(body), holder))


async def _while_held(ending: Awaitable[None]) -> None:
    try:
        await ending
    except remote.NotHeld as error:
        raise HTTPException(409, str(error)) from None
