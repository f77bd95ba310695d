from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from lapse.operations import failures
from lapse.operations.failures import Failure, Selection
from lapse.operations.paging import LAST_ID, Page
from lapse.web.access import Db, Operator
from lapse.web.answers import exact
from lapse.web.inputs import Body, FailureFilter, body_schema
from lapse_schemas.definitions import Definition

router = APIRouter(prefix="/failures", tags=["failures"])


class Choice(Definition):
    """Failures by id, by the name of their expiry, schedule or action, or all of them."""

    ids: list[Annotated[int, Field(ge=1, le=LAST_ID, strict=True)]] | None = Field(
        None, min_length=1, max_length=10_000
    )
    name: str | None = Field(None, min_length=1)
    all: bool = False

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if not (self.ids or self.name or self.all):
            yield "ids", 'is required, unless there is `name` or `"all": true`.'

    def selection(self) -> Selection:
        return Selection(ids=self.ids, name=self.name)


@router.get("", response_model=Page[Failure])
async def list_failures(db: Db, by: FailureFilter) -> Response:
    """Firings whose retries are exhausted, newest first."""
    return exact(await failures.list_failures(db, Selection(name=by.name), by.cursor, by.limit))


@router.post("/retry", openapi_extra=body_schema(Choice))
async def retry_failures(db: Db, actor: Operator, body: Body) -> dict[str, int]:
    return {"retried": await failures.retry(db, Choice.parse(body).selection(), actor)}


@router.post("/discard", openapi_extra=body_schema(Choice))
async def discard_failures(db: Db, actor: Operator, body: Body) -> dict[str, int]:
    return {"discarded": await failures.discard(db, Choice.parse(body).selection(), actor)}
