"""Reading a stretch of time from a table, a page at a time."""

from dataclasses import dataclass

from lapse_runtime.postgres.pool import GOOD_GUEST, INDEXED_PLANS, Database, local_settings
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas.hints import Key
from lapse_schemas.units import from_micros

SCAN_SETTINGS = GOOD_GUEST + local_settings(
    **INDEXED_PLANS,
    enable_sort="off",
    max_parallel_workers_per_gather=0,
    idle_in_transaction_session_timeout="'5s'",
)
BEGINNING = -62_000_000_000_000_000  # the year 5, before any due time


@dataclass
class Stretch:
    """The due times in (after, until], and how far through them the reading is."""

    after: int
    until: int
    cursor: tuple[str, Key] | None = None
    exhausted: bool = False
    unanswered: int = 0

    @property
    def is_over(self) -> bool:
        return self.exhausted and not self.unanswered


async def read_page(
    db: Database, sql: DeadlineSql, stretch: Stretch, limit: int, now: int
) -> tuple[list[Key], list[int]]:
    """The stretch's next keys, and their due times in ascending order."""
    if not sql.is_in_window(now):
        stretch.exhausted = True
        return [], []
    after = max(stretch.after, sql.oldest_wanted(now) or BEGINNING)
    if not stretch.cursor:
        page = sql.oldest_page if after == BEGINNING else sql.first_page
    else:
        page = sql.next_oldest_page if stretch.cursor[0].lower() == "-infinity" else sql.next_page
    bounds = from_micros(after), from_micros(stretch.until), limit
    async with db.transaction(timeout=60 if stretch.after == BEGINNING else 10) as session:
        await session.execute(SCAN_SETTINGS + sql.settings)
        [(keys, dues, last_deadline)] = await session.connection.fetch(
            page, *bounds, *(stretch.cursor or ())
        )
    stretch.exhausted = len(keys or ()) < limit
    if not keys:
        return [], []
    stretch.cursor = last_deadline, keys[-1]
    if sql.shape.deadline_type == "timestamp":  # local times are out of order as clocks change
        keys = [keys[place] for place in sorted(range(len(keys)), key=dues.__getitem__)]
        dues.sort()
    return keys, dues
