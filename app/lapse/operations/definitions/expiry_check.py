"""All that `apply` finds out about one expiry before it stores it."""

from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from lapse.operations.definitions import indexes
from lapse.operations.definitions.cascades import cascade_notes
from lapse.operations.definitions.change import Stored
from lapse.operations.definitions.inspection import Inspector
from lapse.operations.definitions.stored import watches_the_same
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas import sql_text
from lapse_schemas.definitions import Expiry, Shape
from lapse_schemas.errors import Mistake

UNANNOUNCED_BACKLOG = 10_000
MOST_COUNTED = 100_000_000


@dataclass
class ExpiryCheck:
    mistakes: list[Mistake]
    shape: Shape | None = None
    sql: str | None = None
    overdue: int | None = None
    index: indexes.IndexReport | None = None
    notes: list[str] = field(default_factory=list)


async def check_expiry(
    session: Session, name: str, expiry: Expiry, old: Stored, now: datetime, *, count_all: bool
) -> ExpiryCheck:
    subject = f"expiry.{name}"
    inspector = Inspector(session, subject)
    check = ExpiryCheck(inspector.mistakes)
    if not (shape := await inspector.find_shape(expiry)):
        return check
    is_new = not watches_the_same(old.shape, shape)
    floor = _ignored_until(expiry, Stored() if is_new else old, now)
    # A new expiry's backlog is counted even if it is to be skipped.
    counted = shape if is_new else replace(shape, ignored_until=floor)
    sql = ExpirySql(session.namespace, name, expiry, counted)
    await inspector.check_claim(sql)
    if check.mistakes:
        return check

    async with inspector.checking("where"):
        check.index = await indexes.examine(session, sql)
        if is_new or count_all:
            most = MOST_COUNTED if count_all or not expiry.backlog else UNANNOUNCED_BACKLOG + 1
            overdue = await session.connection.fetchval(sql.overdue, most)
            check.overdue = overdue if overdue < most else None
        check.shape = replace(shape, ignored_until=floor, index_orders_ties=check.index.orders_ties)
    check.sql = sql.summary
    if is_new and not expiry.backlog and (check.overdue or 0) > UNANNOUNCED_BACKLOG:
        message = (
            f"is required, because {check.overdue:,} rows are overdue already. Write "
            'backlog = "run" to expire them now, or backlog = "skip" to leave them alone.'
        )
        check.mistakes.append(Mistake(subject, "backlog", message))
    if expiry.delete:
        check.notes += await cascade_notes(session, shape.table)
    guarded = sql_text.words(expiry.where or "") | {shape.deadline.lower()}
    if expiry.set and not sql_text.words(expiry.set) & guarded:
        check.notes.append(
            "`set` names no column of `where`, nor the deadline. Unless a trigger changes one, "
            "rows would fire for ever, and so will be parked instead."
        )
    return check


def _ignored_until(expiry: Expiry, old: Stored, now: datetime) -> datetime | None:
    before = Expiry.parse(old.fields) if old.fields else None
    floors = [old.shape.ignored_until if old.shape else None]
    was_skipping = bool(before and before.backlog == "skip")
    if expiry.backlog == "skip" and not was_skipping:
        floors.append(now - expiry.offset)
    unskipped = was_skipping and expiry.backlog == "run"
    if unskipped:
        floors.clear()
    # Reminders beyond `too_late` are forgotten, so a wider window would send them again.
    if before and before.is_reminder and before.too_late:
        moved = (before.offset, before.too_late) != (expiry.offset, expiry.too_late)
        if expiry.is_reminder and (moved or unskipped):
            floors.append(now - before.offset - before.too_late)
    return max(filter(None, floors), default=None)
