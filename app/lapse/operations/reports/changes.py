"""The change log: who changed what, when, and from what."""

from datetime import datetime

import asyncpg
from pydantic import BaseModel

from lapse.operations.definitions.change import differing, field_text
from lapse.operations.paging import LAST_ID, USUAL_SIZE, Page, browse, newest_first, page_of
from lapse_runtime.postgres.pool import Database
from lapse_schemas import payloads
from lapse_schemas.definitions import Fields


class LoggedChange(BaseModel):
    id: int
    at: datetime
    actor: str
    via: str
    verb: str
    subject: str
    before: Fields | None
    after: Fields | None

    @property
    def summary(self) -> str:
        return "\n".join(
            f"{field}: {before or '-'} -> {after or '-'}"
            for field, before, after in self.differences()
        )

    def differences(self) -> list[tuple[str, str | None, str | None]]:
        """Each field that changed, with its JSON before and after."""
        before, after = self.before or {}, self.after or {}
        return [
            (field, field_text(before, field), field_text(after, field))
            for field in differing(before, after)
        ]


async def list_changes(
    db: Database, subject: str | None = None, before: int | None = None, limit: int = USUAL_SIZE
) -> Page[LoggedChange]:
    """Newest first. A subject is written as in `schedule.daily-report`."""
    walk = newest_first("subject", "$3", "$1") if subject else "id < $1 ORDER BY id DESC"
    rows = await browse(
        db,
        f"SELECT * FROM lapse.change WHERE {walk} LIMIT $2",
        *(before or LAST_ID, limit + 1, *filter(None, [subject])),
    )
    return page_of(list(map(_from_row, rows)), limit, lambda change: str(change.id))


def _from_row(row: asyncpg.Record) -> LoggedChange:
    sides = {side: payloads.decode(row[side] or "null") for side in ("before", "after")}
    return LoggedChange(**{**row, **sides})
