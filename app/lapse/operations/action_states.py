"""Actions as they are defined, with how each is doing."""

from datetime import datetime

from pydantic import BaseModel, Field

from lapse.operations import lookup
from lapse.operations.reports import status
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.catalog import Catalog


class ActionState(BaseModel):
    name: str
    kind: str = Field(description="sql, publish, webhook, remote or python.")
    enabled: bool
    rate: str | None
    description: str
    overdue: int | None = Field(description="Counted up to 10,000.")
    oldest_overdue: datetime | None
    running: int
    parked: int
    problem: str | None


async def list_actions(db: Database) -> list[ActionState]:
    report = await status.status(db, status.COUNTED_LIVE)
    async with db.session() as session:
        catalog = await Catalog.load(session)
    return [
        ActionState(
            **source.model_dump(include=set(ActionState.model_fields) - {"kind"}),
            **action.model_dump(include={"enabled", "rate", "description"}),
            kind=action.kind,
        )
        for source in report.actions
        if (action := catalog.actions.get(source.name))
    ]


async def get_action(db: Database, name: str) -> ActionState:
    return await lookup.find(db, "action", name, list_actions)
