"""Why a row, a timer or a schedule has or has not fired."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import asyncpg
import msgspec
from pydantic import BaseModel

from lapse.operations import failures, searching
from lapse.operations.definitions.edits import resolve
from lapse.operations.reports import keys, runs, status
from lapse.operations.searching import Source
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import GOOD_GUEST, Database
from lapse_runtime.store import event_waits, failed_rows, leases, left_alone
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas.definitions import Ref
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.hints import SourceId
from lapse_schemas.units import to_micros
from lapse_schemas.zones import parse_zone

Finding = tuple[str, str]  # a state, and the sentence that explains it
MOST_ATTEMPTS = 20


class PastAttempt(BaseModel):
    run_id: int
    outcome: str
    attempt: int
    action: str | None
    due_at: datetime
    started_at: datetime
    lateness_seconds: float
    duration_seconds: float
    worker: str
    error: str | None


class Explanation(BaseModel):
    definition: str
    key: str
    state: str
    reasons: list[str]
    history: list[PastAttempt]  # the last twenty, newest first


_HISTORY = f"""
SELECT run_id, outcome, attempt, action, due_at, started_at, worker, error,
       extract(epoch FROM lateness) AS lateness_seconds,
       extract(epoch FROM duration) AS duration_seconds
FROM lapse.history WHERE key = $1 AND run_id = ANY ($2) ORDER BY run_id DESC LIMIT {MOST_ATTEMPTS}
"""
_WAITING = """
(SELECT run_at, attempt FROM lapse.timer
 WHERE keyed AND $1 = 'timer' AND action = $4 AND key = $3)
UNION ALL
(SELECT run_at, attempt FROM lapse.timer
 WHERE NOT keyed AND action = $4 AND id > 0 AND origin = $1 AND source = $2 AND key = $3
   AND (origin <> 'schedule' OR attempt > 1)
 ORDER BY run_at LIMIT 5)
"""
_PARKED = "SELECT * FROM lapse.failure WHERE (origin, source, key) = ($1, $2, $3) LIMIT 5"
_NO_TIMER = "There is no such timer: it was never set, was cancelled, or its history is pruned."
_ROW_IS_PAST = {"absent", "not-matching", "no-deadline"}  # so history says what became of it


async def explain(db: Database, name: str, key: str | None, zone: str = "UTC") -> Explanation:
    """`zone` is for the times in its sentences."""
    try:
        place = parse_zone(zone)
    except ValueError as error:
        raise Invalid(Mistake("", "zone", f"{error}.")) from None
    name = await searching.as_stored(db, name)
    async with db.session() as session:
        ref = await resolve(session, name, ["expiry", "action", "schedule"])
        catalog, now = await Catalog.load(session), await session.fetchval("SELECT now()")
    inquiry = _Inquiry(db, catalog, ref, now, place)
    if ref.kind == "schedule":
        return await inquiry.about(ref.name)
    if key is None:
        raise Invalid(Mistake("", "key", f"is required: say which row or timer of {ref}."))
    if fault := catalog.unreadable.get(ref):
        return Explanation(
            definition=str(ref), key=key, state="broken", reasons=[fault], history=[]
        )
    spellings = keys.variants(key)
    if (sql := inquiry.expiry) and not (spellings := await keys.row_keys(db, sql, key)):
        columns = ", ".join(f"{column.name} {column.type}" for column in sql.shape.key)
        raise Invalid(Mistake("", "key", f"{key!r} is not a key of ({columns})."))
    answers = []
    for spelling in spellings:
        answers.append(answer := await inquiry.about(spelling))
        if answer.state != "absent" or answer.history:
            return answer
    return answers[0]


async def holders_of(db: Database, key: str) -> list[str]:
    """The expiries, actions and schedules that Lapse knows to have, or have had, this key."""
    rows = await db.fetch(
        """
        SELECT 'timer', name FROM lapse.action
        WHERE EXISTS (SELECT FROM lapse.timer WHERE keyed AND action = name AND key = ANY ($1))
        UNION SELECT origin, source FROM lapse.failure WHERE key = ANY ($1)""",
        keys.variants(key),
    )
    past = ((run.origin, run.name) for run in (await runs.list_runs(db, key=key)).items)
    return sorted({str(Source(origin, name)) for origin, name in (*map(tuple, rows), *past)})


@dataclass
class _Inquiry:
    db: Database
    catalog: Catalog
    ref: Ref
    now: datetime
    zone: ZoneInfo

    @property
    def expiry(self) -> ExpirySql | None:
        return self.catalog.expiries[self.ref.name] if self.ref.kind == "expiry" else None

    async def about(self, key: str) -> Explanation:
        db, ref, source = self.db, self.ref, Source.parse(str(self.ref))
        action, own = ref.name, []
        if ref.kind == "schedule":
            [schedule] = await status.schedule_statuses(db, ref.name, 1)
            action, own = schedule.action, [self._of_schedule(schedule)]
            past = await runs.latest_of_schedule(db, ref.name, MOST_ATTEMPTS)
        else:
            if sql := self.expiry:
                action, own = sql.expiry.action or "", await self._of_row(sql, key)
            past = await runs.runs_of_key(db, source, key, MOST_ATTEMPTS)
        rows = await db.fetch(_HISTORY, key, [run.id for run in past])
        history = [PastAttempt(**row) for row in rows]
        firings = await self._of_firings(source, key, action)
        findings = own + firings if own and own[0][0] == "broken" else firings + own
        if history and (not findings or findings[0][0] in _ROW_IS_PAST):
            # A row that failed, and that its owner then changed, is no longer that failure.
            has_moved_on = findings and history[0].outcome in {"failed", "parked", "interrupted"}
            findings.insert(len(findings) if has_moved_on else 0, self._of_history(history[0]))
        findings = findings or [("absent", _NO_TIMER)]
        state, reasons = findings[0][0], [reason for _, reason in findings]
        if state in {"waiting", "due", "retrying"}:
            is_row = self.expiry and not firings
            claimer = SourceId("expiry", ref.name) if is_row else SourceId("action", action)
            reasons += await status.obstacles(db, [claimer])
        if ref.kind == "action" and (wait := await event_waits.wait_of(db, action, key)):
            reasons.insert(1, f"It is held for events that may cancel it. {wait}")
        return Explanation(
            definition=str(ref), key=key, state=state, reasons=reasons, history=history
        )

    def _at(self, instant: datetime) -> str:
        # The year 1 is no time to show in a zone west of Greenwich.
        local = instant.astimezone(self.zone) if instant.year > 1 else instant
        return f"{local.isoformat(sep=' ', timespec='milliseconds')[:23]} {local:%Z}"

    def _by_time(self, due_at: datetime) -> Finding:
        if due_at > self.now:
            return "waiting", f"It is not due until {self._at(due_at)}."
        late = self.now - due_at
        hint = " It may be locked, or behind a backlog." if late > timedelta(seconds=2) else ""
        return "due", f"It fell due at {self._at(due_at)}, and has not been claimed yet.{hint}"

    def _of_history(self, last: PastAttempt) -> Finding:
        at = self._at(last.started_at)
        if last.outcome == "done":
            late = f"{last.lateness_seconds:,.3f} s after it was due"
            return "fired", f"It fired at {at}, {late}, on {last.worker}."
        state = "discarded" if last.outcome == "parked" else last.outcome
        return state, f"Its last outcome, at {at}, was {last.outcome}: {last.error}"

    def _of_schedule(self, schedule: status.ScheduleStatus) -> Finding:
        if schedule.paused:
            return "paused", f"It is paused. Run `lapse resume {schedule.name}`."
        if schedule.next_at:
            return self._by_time(schedule.next_at)
        return "idle", "No firing is planned: it has ended, or its `delay` waits for a run to end."

    def _of_failure(self, failure: asyncpg.Record) -> Finding:
        cure = f"To try it again, run `lapse retry {failure['id']}`."
        if failures.is_too_late(self.catalog, failure, self.now):
            cure = "It is past `too_late`, so it is too late to try it again."
        return "parked", f"It is parked with {failure['error']!r}. {cure}"

    async def _of_firings(self, source: Source, key: str, action: str) -> list[Finding]:
        """What Lapse's own tables hold of this key: running, waiting or parked."""
        async with self.db.session(timeout=60) as session:
            held = await session.fetch("SELECT * FROM lapse.lease WHERE action = $1", action)
            waiting = await session.fetch(_WAITING, *source, key, action)
            parked = await session.fetch(_PARKED, *source, key)
        findings = [
            ("running", f"It has been running on {worker} since {self._at(since)}.")
            for lease in held
            for worker, since in [(lease["worker"], lease["started_at"])]
            for claim in leases.decode_claims(lease["claims"])
            if (claim.origin, claim.source, claim.key) == (*source, key)
            and claim.row in lease["running"]
        ]
        findings += (
            self._by_time(run_at)
            if attempt == 1
            else ("retrying", f"An attempt failed. Attempt {attempt} is due at {self._at(run_at)}.")
            for run_at, attempt in waiting
        )
        return findings + list(map(self._of_failure, parked))

    async def _of_row(self, sql: ExpirySql, key: str) -> list[Finding]:
        """What the row itself says."""
        try:
            parked = await self.db.fetch(_PARKED, "expiry", sql.name, key)
            deadlines = filter(None, (failure["marked_deadline"] for failure in parked))
            failed = [failed_rows.FailedRow(deadline, key) for deadline in deadlines]
            await failed_rows.forget_those_not_due(self.db, sql, failed)
            async with self.db.transaction() as session:
                await session.execute(GOOD_GUEST)
                typed = int(key) if sql.key_type == "bigint" else key
                row = await session.connection.fetchrow(sql.inspect, [typed])
                passed_over = await left_alone.explain(session, sql, typed)
        except asyncpg.PostgresError as error:
            if errors.is_outage(error):
                raise
            if errors.is_contention(error):
                return [("waiting", status.LOCKED)]
            state = "unreadable" if isinstance(error, asyncpg.DataError) else "broken"
            return [(state, f"{self.ref} cannot read the row: {errors.error_text(error)}")]
        if not row:
            return [("absent", f"{sql.shape.table} has no row with this key.")]
        _, due_at, matches, mark = row
        if not matches:
            return [("not-matching", f"The row does not match `where`: {sql.expiry.where}")]
        if passed_over:
            return [("skipped", passed_over)]
        return self._of_matching_row(sql, due_at, msgspec.json.decode(mark or "{}"))

    def _of_matching_row(
        self, sql: ExpirySql, due_at: datetime | None, mark: dict[str, str]
    ) -> list[Finding]:
        if due_at is None or due_at.year >= 8900:
            return [("no-deadline", f"Its {sql.shape.deadline} is NULL or infinite.")]
        floor = sql.oldest_wanted(to_micros(self.now))
        if mark and mark["state"] != "retrying":
            state = "fired" if mark["state"] == "reminded" else mark["state"]
            return [(state, f"For its deadline at {self._at(due_at)}, it was {mark['state']}.")]
        if floor and to_micros(due_at) <= floor:
            rule = "`too_late`" if sql.expiry.too_late else 'backlog = "skip"'
            return [("skipped", f"It fell due at {self._at(due_at)}, which {rule} passes over.")]
        found = self._by_time(due_at)
        if mark:
            again = self._at(datetime.fromisoformat(mark["hidden_until"]))
            found = "retrying", f"An attempt failed. The next is due at {again}."
        if found[0] == "due" and not sql.is_in_window(to_micros(self.now)):
            hours = f"{sql.expiry.window} ({sql.expiry.zone})"
            found = (
                "waiting",
                f"It fell due at {self._at(due_at)}, and waits for the window {hours}.",
            )
        paused = "paused", f"The expiry is paused. Run `lapse resume {sql.name}`."
        return [found] if sql.expiry.enabled else [paused, found]
