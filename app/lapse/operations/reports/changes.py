"""The change log: who changed what, when, and from what."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

import asyncpg
from pydantic import BaseModel

from lapse.operations import searching
from lapse.operations.definitions.change import differing, field_text
from lapse.operations.paging import (
    LAST_ID,
    USUAL_SIZE,
    Page,
    browse,
    examined_page,
    examining,
    newest_first,
)
from lapse_runtime.postgres.pool import Database
from lapse_schemas import payloads
from lapse_schemas.definitions import Fields

Difference = tuple[str, str | None, str | None]  # a value's path, and its JSON before and after
MOST_DIFFERENCES = 100
_CONTEXT = 30  # characters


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

    def differences(self) -> list[Difference]:
        """Each value that changed, with its JSON before and after."""
        before, after = self.before or {}, self.after or {}
        return list(islice(_differences(before, after, ""), MOST_DIFFERENCES))


def _differences(before: Fields, after: Fields, prefix: str) -> Iterator[Difference]:
    for field in differing(before, after):
        old, new = before.get(field), after.get(field)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{field}.")
            continue
        texts = field_text(before, field), field_text(after, field)
        # A long text is shown from just before the first place where the two differ.
        same = _common_length(*(text or "" for text in texts))
        start = same - _CONTEXT if same > 3 * _CONTEXT else 0
        old, new = (
            f"\N{HORIZONTAL ELLIPSIS}{text[start:]}" if text and start else text for text in texts
        )
        yield prefix + field, old, new


def _common_length(one: str, other: str) -> int:
    unequal = (
        place for place, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]
    )
    return next(unequal, min(len(one), len(other)))


async def list_changes(
    db: Database,
    subject: str | None = None,
    before: int | None = None,
    limit: int = USUAL_SIZE,
    search: str | None = None,
) -> Page[LoggedChange]:
    """Newest first. A subject is written as in `schedule.daily-report`.

    `search` looks for words in the subject, verb and actor. It may give a short page that has a
    next one.
    """
    walk = newest_first("subject", "$5", "$1") if subject else "id < $1 ORDER BY id DESC"
    matches = searching.has_words("concat_ws(' ', subject, verb, actor)", "$3", "$4")
    rows = await browse(
        db,
        f"{examining('lapse.change', walk, matches)} LIMIT $2",
        *(before or LAST_ID, limit + 1, *searching.words(search), *filter(None, [subject])),
    )
    return examined_page(rows, limit, _from_row)


def _from_row(row: asyncpg.Record) -> LoggedChange:
    sides = {side: payloads.decode(row[side] or "null") for side in ("before", "after")}
    return LoggedChange(**{**row, **sides})
