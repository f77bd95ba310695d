"""Expiries as they are defined, with how each is doing."""

from datetime import datetime

from pydantic import ConfigDict, Field

from lapse.operations import lookup
from lapse.operations.reports import status
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.catalog import Catalog
from lapse_schemas.definitions import Expiry


class StoredExpiry(Expiry):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    name: str
    statement: str = Field(description="What happens to a due row, as SQL.")
    overdue: int | None = Field(description="Counted up to 10,000.")
    oldest_overdue: datetime | None
    parked: int
    problem: str | None


async def list_expiries(db: Database) -> list[StoredExpiry]:
    report = await status.status(db, status.COUNTED_LIVE)
    async with db.session() as session:
        catalog = await Catalog.load(session)
    return [
        StoredExpiry.model_construct(
            **dict(sql.expiry),
            **source.model_dump(include={"name", "overdue", "oldest_overdue", "parked", "problem"}),
            statement=sql.summary,
        )
        for source in report.expiries
        if (sql := catalog.expiries.get(source.name))
    ]


async def get_expiry(db: Database, name: str) -> StoredExpiry:
    return await lookup.find(db, "expiry", name, list_expiries)
