"""All that `apply` finds out about one expiry before it stores it."""

from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from lapse.operations.definitions import backlog, deadline_functions, indexes
from lapse.operations.definitions.backlog import Due
from lapse.operations.definitions.cascades import cascade_notes
from lapse.operations.definitions.change import Stored
from lapse.operations.definitions.inspection import Inspector
from lapse.operations.definitions.reach import cascades
from lapse.operations.definitions.stored import watches_the_same
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import left_alone
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas import sql_text
from lapse_schemas.definitions import Expiry, Shape
from lapse_schemas.errors import Mistake


@dataclass
class ExpiryCheck:
    mistakes: list[Mistake]
    shape: Shape | None = None
    sql: str | None = None
    due: Due | None = None  # what would fire at once
    accepted: int = 0  # how many of those a person has agreed to with this change
    cascades: list[str] = field(default_factory=list)
    index: indexes.IndexReport | None = None
    notes: list[str] = field(default_factory=list)


async def check_expiry(
    session: Session,
    name: str,
    expiry: Expiry,
    old: Stored,
    pruned: Stored | None,
    now: datetime,
    *,
    accepts_backlog: bool,
) -> ExpiryCheck:
    """`pruned` is an earlier expiry of this name, if it is still remembered."""
    inspector = Inspector(session, f"expiry.{name}")
    check = ExpiryCheck(inspector.mistakes)
    if not (shape := await inspector.find_shape(expiry)):
        return check
    earlier = pruned or old
    earlier = earlier if watches_the_same(earlier.shape, shape) else Stored()
    floor = _ignored_until(expiry, earlier, now, is_new=not old.fields)
    if expiry.is_reminder and earlier.shape and earlier.shape.key != shape.key:
        # Those that were sent are remembered by the old key, so they would all be sent again.
        floor = max(filter(None, [floor, now - expiry.offset]))
    sql = ExpirySql(session.namespace, name, expiry, replace(shape, ignored_until=floor))
    if shape.expression:
        sql = await deadline_functions.choose(session, sql, indexes.has_index)
    await inspector.check_claim(sql)
    if check.mistakes:
        return check

    async with inspector.checking("where"):
        await session.connection.execute(sql.settings or "SELECT")
        index = check.index = await indexes.examine(session, sql)
        check.shape = replace(
            sql.shape, index_orders_ties=index.orders_ties, index_needs_where=index.needs_where
        )
        check.cascades = await cascades(session, sql)
        if expiry.undo:
            problems = await _undo_problems(session, sql, check.cascades)
            check.mistakes += (Mistake(f"expiry.{name}", "undo", problem) for problem in problems)
        await _check_backlog(session, check, sql, old, accepts_backlog)
        check.notes += (f"It {rows}" for rows in await left_alone.count(session, sql))
    if check.due and check.due.size and sql.where_can_fail:
        check.notes += await backlog.where_errors(session, sql, now)
    if expiry.delete:
        check.notes += await cascade_notes(session, shape.table)
    check.sql = sql.summary
    guarded = sql_text.words(f"{sql.indexed_deadline} {expiry.where or ''}")
    if expiry.set and not sql_text.words(expiry.set) & guarded:
        check.notes.append(
            "`set` names no column of `where`, nor the deadline. Unless a trigger changes one, "
            "rows would fire for ever, and so will be parked instead."
        )
    return check


async def _undo_problems(session: Session, sql: ExpirySql, cascaded: list[str]) -> list[str]:
    """Lapse keeps copies of the table's own columns, and of nothing else."""
    [(has_children, may_insert)] = await session.fetch(
        """
        SELECT relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = oid),
               has_table_privilege(oid, 'INSERT')
        FROM pg_class WHERE oid = $1::text::regclass""",
        sql.shape.table,
    )
    problems = []
    if cascaded:
        problems.append(
            f"could not put everything back, because by cascade the expiry also "
            f"{' and '.join(cascaded)}. Mark rows with `set`, and delete them with a later expiry."
        )
    if has_children:
        problems.append("cannot put back the rows of tables that inherit from this one.")
    if sql.expiry.delete and not may_insert:
        problems.append(f"needs to insert rows. Grant Lapse's role INSERT on {sql.shape.table}.")
    return problems


async def _check_backlog(
    session: Session, check: ExpiryCheck, sql: ExpirySql, old: Stored, is_accepted: bool
) -> None:
    due = check.due = await backlog.due_now(session, sql)
    expiry, subject = sql.expiry, f"expiry.{sql.name}"
    effects = "; ".join([f"{expiry.verb} {sql.shape.table}", *check.cascades])
    if is_accepted or (not old.fields and expiry.backlog):
        check.accepted = due.size
    elif not old.fields and due.size > backlog.MOST_FOR_A_NEW_EXPIRY:
        message = (
            f"is required, because {due}, are overdue already. The expiry {effects}. Write "
            'backlog = "run" to expire them now, or backlog = "skip" to leave them alone.'
        )
        check.mistakes.append(Mistake(subject, "backlog", message))
    elif old.fields:
        newly = await backlog.newly_due(session, sql, old, due)
        if newly.size > backlog.MOST_FOR_AN_EDIT:
            message = (
                f"this edit would fire at once for {newly}. It {effects}. "
                f"If you mean that, add `--accept-backlog {sql.name}`."
            )
            check.mistakes.append(Mistake(subject, "", message))


def _ignored_until(expiry: Expiry, old: Stored, now: datetime, *, is_new: bool) -> datetime | None:
    before = Expiry.parse(old.fields) if old.fields else None
    floors = [old.shape.ignored_until if old.shape else None]
    was_skipping = bool(before and before.backlog == "skip")
    if expiry.backlog == "skip" and (is_new or not was_skipping):
        floors.append(now - expiry.offset)
    unskipped = was_skipping and expiry.backlog == "run"
    if unskipped:
        floors.clear()
    # Reminders beyond `too_late` are forgotten, so a longer one would send them again.
    if before and before.is_reminder and before.too_late:
        moved = (before.offset, before.too_late) != (expiry.offset, expiry.too_late)
        if expiry.is_reminder and (moved or unskipped):
            floors.append(now - before.offset - before.too_late)
    return max(filter(None, floors), default=None)
