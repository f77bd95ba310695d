from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from lapse.operations import dead_letters, subscriptions
from lapse.operations.dead_letters import Letter, Replayed, Selection
from lapse.operations.paging import LARGEST_SIZE, LAST_ID, USUAL_SIZE, Page, whole
from lapse.web.access import Db, Operator
from lapse.web.api.failures import Choice
from lapse.web.inputs import Body, Filter, Text, body_schema

router = APIRouter(tags=["events"])


class _Letters(Filter):
    name: Text = Field(None, description="A subscription, or `commands`.")
    limit: int = Field(USUAL_SIZE, ge=1, le=LARGEST_SIZE)
    cursor: int | None = Field(None, ge=1, le=LAST_ID)


LetterFilter = Annotated[_Letters, Query()]


class LetterChoice(Choice):
    """Dead letters by id, by the name of their subscription or `commands`, or all of them."""

    up_to: int | None = Field(None, ge=1, le=LAST_ID, description="The newest id that was seen.")


def _selection(body: Body) -> Selection:
    choice = LetterChoice.parse(body)
    return Selection(choice.ids, choice.name, choice.up_to)


@router.get("/subscriptions")
async def list_subscriptions(db: Db) -> Page[subscriptions.Report]:
    """How far `[commands]` and each subscription have read, and what came of their records."""
    return whole(await subscriptions.list_subscriptions(db))


@router.post("/subscriptions/{name}/acknowledge")
async def acknowledge_subscription(db: Db, actor: Operator, name: str) -> dict[str, str]:
    """Stop reporting that it has lost records, or that it matches none."""
    return {"acknowledged": await subscriptions.acknowledge(db, name, actor)}


@router.get("/dead-letters")
async def list_dead_letters(db: Db, by: LetterFilter) -> Page[Letter]:
    """Records that could not be used, newest first."""
    return await dead_letters.list_letters(db, Selection(name=by.name), by.cursor, by.limit)


@router.post("/dead-letters/replay", openapi_extra=body_schema(LetterChoice))
async def replay_dead_letters(db: Db, actor: Operator, body: Body) -> Replayed:
    """Read them again, as their definitions now say."""
    return await dead_letters.replay(db, _selection(body), actor)


@router.post("/dead-letters/discard", openapi_extra=body_schema(LetterChoice))
async def discard_dead_letters(db: Db, actor: Operator, body: Body) -> dict[str, int]:
    return {"discarded": await dead_letters.discard(db, _selection(body), actor)}
