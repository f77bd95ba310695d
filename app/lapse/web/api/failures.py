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
_Id = Annotated[int, Field(ge=1, le=LAST_ID, strict=True)]


class Choice(Definition):
    """Some of a list: those that meet all that is given."""

    ids: list[_Id] | None = Field(None, min_length=1, max_length=10_000)
    name: str | None = Field(None, pattern=r"\S")
    all: bool = False

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if not (self.ids or self.name or self.all):
            yield "ids", 'is required, unless there is `name` or `"all": true`.'


class FailureChoice(Choice):
    """Failures by id, by a name such as `expiry.coupons`, by their action, or all of them."""

    action: str | None = Field(None, min_length=1, description="Whatever they fired for.")
    up_to: _Id | None = Field(None, description="The newest id that was seen.")
    count: _Id | None = Field(None, description="Refuse if there are more than this.")

    def contradictions(self) -> Iterator[tuple[str, str]]:
        return iter(()) if self.action else super().contradictions()

    def selection(self) -> Selection:
        return Selection(**self.model_dump(exclude={"all"}))


@router.get("", response_model=Page[Failure])
async def list_failures(db: Db, by: FailureFilter) -> Response:
    """Firings whose retries are exhausted, newest first."""
    return exact(
        await failures.list_failures(
            db, Selection(name=by.name, action=by.action), by.cursor, by.limit
        )
    )


@router.post(
    "/retry", openapi_extra=body_schema(FailureChoice), response_model_exclude_defaults=True
)
async def retry_failures(db: Db, actor: Operator, body: Body) -> failures.Retried:
    return await failures.retry(db, FailureChoice.parse(body).selection(), actor)


@router.post("/discard", openapi_extra=body_schema(FailureChoice))
async def discard_failures(db: Db, actor: Operator, body: Body) -> dict[str, int]:
    return {"discarded": await failures.discard(db, FailureChoice.parse(body).selection(), actor)}
