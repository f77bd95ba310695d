"""Why a row, a timer or a schedule has or has not fired."""

from datetime import datetime, timedelta

import asyncpg
import msgspec
from pydantic import BaseModel

from lapse.operations.definitions.edits import resolve
from lapse.operations.reports import status
from lapse_runtime.postgres.pool import GOOD_GUEST, Database
from lapse_runtime.store import event_waits, health, leases
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas.definitions import Ref
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.hints import Key, SourceId
from lapse_schemas.units import to_micros

Finding = tuple[str, str]  # a state, and the sentence that explains it


class PastAttempt(BaseModel):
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


_HISTORY = """
SELECT outcome, attempt, action, due_at, started_at, worker, error,
       extract(epoch FROM lateness) AS lateness_seconds,
       extract(epoch FROM duration) AS duration_seconds
FROM lapse.history
WHERE key = $3 AND run_id = ANY (ARRAY(
    SELECT id FROM lapse.run WHERE origin = $1 AND source = $2 AND $3 = ANY (keys)
    ORDER BY id DESC LIMIT 20))
ORDER BY run_id DESC LIMIT 20
"""
_WAITING = """
(SELECT run_at, attempt FROM lapse.timer WHERE keyed AND $1 = 'timer' AND action = $4 AND key = $3)
UNION ALL
(SELECT run_at, attempt FROM lapse.timer
 WHERE NOT keyed AND action = $4 AND id > 0 AND origin = $1 AND source = $2 AND key = $3
   AND (origin <> 'schedule' OR attempt > 1)
 ORDER BY run_at LIMIT 5)
"""


async def explain(db: Database, name: str, key: str | None) -> Explanation:
    async with db.session() as session:
        ref = await resolve(session, name, ["expiry", "action", "schedule"])
        catalog, now = await Catalog.load(session), await session.fetchval("SELECT now()")
    if ref.kind == "schedule":
        [schedule] = await status.schedule_statuses(db, ref.name, 1)
        key, action, findings = ref.name, schedule.action, [_of_schedule(schedule, now)]
    elif key is None:
        raise Invalid(Mistake("", "key", f"is required: say which row or timer of {ref}."))
    elif ref.kind == "expiry":
        sql = catalog.expiries[ref.name]
        key, findings = await _of_row(db, sql, key, now)
        action = sql.expiry.action or ""
    else:
        action, findings = ref.name, []

    origin = "timer" if ref.kind == "action" else ref.kind
    findings = await _of_firings(db, origin, ref.name, key, action, now) + findings
    async with db.session(timeout=120) as session:
        history = [
            PastAttempt(**row) for row in await session.fetch(_HISTORY, origin, ref.name, key)
        ]
    if history and (not findings or findings[0][0] in {"absent", "not-matching"}):
        findings.insert(0, _of_history(history[0]))
    if not findings:
        reason = (
            "There is no such timer: it was never set, was cancelled, or its history is pruned."
        )
        findings = [("absent", reason)]
    reasons = [reason for _, reason in findings]
    if findings[0][0] in {"waiting", "due", "retrying"}:
        source = (
            SourceId("expiry", ref.name) if ref.kind == "expiry" else SourceId("action", action)
        )
        reasons += await _obstacles(db, catalog, source)
    if ref.kind == "action" and (wait := await event_waits.wait_of(db, action, key)):
        reasons.insert(1, f"It is held for events that may cancel it. {wait}")
    return Explanation(
        definition=str(ref), key=key, state=findings[0][0], reasons=reasons, history=history
    )


def _at(instant: datetime) -> str:
    return instant.isoformat(sep=" ", timespec="milliseconds").replace("+00:00", " UTC")


def _by_time(due_at: datetime, now: datetime) -> Finding:
    if due_at > now:
        return "waiting", f"It is not due until {_at(due_at)}."
    late = now - due_at
    hint = " It may be locked, or behind a backlog." if late > timedelta(seconds=2) else ""
    return "due", f"It fell due at {_at(due_at)}, and has not been claimed yet.{hint}"


def _of_history(last: PastAttempt) -> Finding:
    if last.outcome == "done":
        late = f"{last.lateness_seconds:,.3f} s after it was due"
        return "fired", f"It fired at {_at(last.started_at)}, {late}, on {last.worker}."
    outcome = "discarded" if last.outcome == "parked" else last.outcome
    return outcome, f"Its last outcome, at {_at(last.started_at)}, was {outcome}: {last.error}"


def _of_schedule(schedule: status.ScheduleStatus, now: datetime) -> Finding:
    if schedule.paused:
        return "paused", f"It is paused. Run `lapse resume {schedule.name}`."
    if schedule.next_at:
        return _by_time(schedule.next_at, now)
    return "idle", "No firing is planned: it has ended, or its `delay` waits for a run to end."


async def _of_firings(
    db: Database, origin: str, source: str, key: str, action: str, now: datetime
) -> list[Finding]:
    """What Lapse's own tables hold of this key: running, waiting or parked."""
    async with db.session(timeout=60) as session:
        held = await session.fetch("SELECT * FROM lapse.lease WHERE action = $1", action)
        waiting = await session.fetch(_WAITING, origin, source, key, action)
        parked = await session.fetch(
            """
            SELECT id, error FROM lapse.failure
            WHERE (origin, source, key) = ($1, $2, $3) LIMIT 5""",
            *(origin, source, key),
        )
    findings = [
        ("running", f"It has been running on {lease['worker']} since {_at(lease['started_at'])}.")
        for lease in held
        for claim in leases.decode_claims(lease["claims"])
        if (claim.origin, claim.source, claim.key) == (origin, source, key)
        and claim.row in lease["running"]
    ]
    findings += (
        _by_time(run_at, now)
        if attempt == 1
        else ("retrying", f"An attempt failed. Attempt {attempt} is due at {_at(run_at)}.")
        for run_at, attempt in waiting
    )
    findings += (
        (
            "parked",
            f"It is parked with {error!r}. To try it again, run `lapse retry {failure}`.",
        )
        for failure, error in parked
    )
    return findings


async def _of_row(
    db: Database, sql: ExpirySql, key: str, now: datetime
) -> tuple[str, list[Finding]]:
    """The key as Lapse spells it, and what the row itself says."""
    try:
        async with db.transaction() as session:
            await session.execute(GOOD_GUEST)
            row = await session.connection.fetchrow(sql.inspect, [_as_key(sql, key)])
    except (ValueError, asyncpg.DataError, asyncpg.NotNullViolationError):
        columns = ", ".join(f"{column.name} {column.type}" for column in sql.shape.key)
        raise Invalid(Mistake("", "key", f"{key!r} is not a key of ({columns}).")) from None
    if not row:
        return key, [("absent", f"{sql.shape.table} has no row with this key.")]
    key, due_at, matches, mark_json = row
    mark = msgspec.json.decode(mark_json or "{}")
    floor = sql.oldest_wanted(to_micros(now))
    if not matches:
        return key, [("not-matching", f"The row does not match `where`: {sql.expiry.where}")]
    if due_at is None or due_at.year >= 8900:
        return key, [("no-deadline", f"Its {sql.shape.deadline} is NULL or infinite.")]
    if mark.get("state") == "retrying":
        return key, [("retrying", f"An attempt failed. The next is due at {mark['hidden_until']}.")]
    if mark:
        state = "fired" if mark["state"] == "reminded" else mark["state"]
        return key, [(state, f"For its deadline at {_at(due_at)}, it was {mark['state']}.")]
    if floor and to_micros(due_at) <= floor:
        rule = "`too_late`" if sql.expiry.too_late else 'backlog = "skip"'
        return key, [("skipped", f"It fell due at {_at(due_at)}, which {rule} passes over.")]
    if not sql.expiry.enabled:
        paused = "paused", f"The expiry is paused. Run `lapse resume {sql.name}`."
        return key, [paused, _by_time(due_at, now)]
    return key, [_by_time(due_at, now)]


def _as_key(sql: ExpirySql, written: str) -> Key:
    if len(sql.shape.key) > 1 and not written.lstrip().startswith("["):
        parts = [part.strip() for part in written.strip("()").split(",")]
        return msgspec.json.encode(parts).decode()
    return int(written) if sql.key_type == "bigint" else written


async def _obstacles(db: Database, catalog: Catalog, source: SourceId) -> list[str]:
    instances = await status.live_instances(db)
    broken = (await health.broken(db)).get(str(source))
    found = [
        *status.fleet_problems(instances),
        status.lack_of_worker(source, catalog, instances),
        broken and f"{Ref(*source)} is broken: {broken}",
    ]
    return list(filter(None, found))
