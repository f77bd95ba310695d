"""Reading the tables of Quartz's JDBC job store. Nothing in them is changed."""

import re
from dataclasses import dataclass
from datetime import datetime

import asyncpg

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.errors import LapseError

READ_SECONDS = 600


@dataclass(frozen=True)
class Trigger:
    """A trigger with its job. Times and `repeat_interval` are in milliseconds."""

    name: str
    group: str
    description: str
    kind: str  # CRON, SIMPLE, CAL_INT, DAILY_I or BLOB
    state: str
    start_time: int
    next_fire_time: int
    end_time: int  # 0 for none
    misfire: int
    priority: int
    calendar: str | None
    data: bytes | None
    job: str
    job_class: str
    job_data: bytes | None
    is_nonconcurrent: bool
    updates_data: bool
    cron: str | None
    zone: str | None
    repeat_interval: int
    repeats_left: int | None  # after the next firing; None for no limit
    unit: str | None  # of a calendar interval, which is `units` long
    units: int

    @property
    def full_name(self) -> str:
        return self.name if self.group == "DEFAULT" else f"{self.group}.{self.name}"


@dataclass(frozen=True)
class Scheduler:
    """What one Quartz scheduler had stored at the instant `read_at`."""

    read_at: datetime
    triggers: list[Trigger]  # those that will fire again
    classes_without_triggers: list[str]
    running_triggers: list[str]
    is_active: bool


_TRIGGERS = """
    SELECT trigger_name AS name, trigger_group AS "group",
           coalesce(t.description, j.description, '') AS description,
           trigger_type AS kind, trigger_state AS state, start_time, next_fire_time,
           coalesce(end_time, 0) AS end_time, coalesce(misfire_instr, 0) AS misfire,
           coalesce(priority, 5) AS priority, calendar_name AS calendar, t.job_data AS data,
           job_group || '.' || job_name AS job, job_class_name AS job_class, j.job_data,
           is_nonconcurrent::boolean, is_update_data::boolean AS updates_data,
           cron_expression AS cron, coalesce(time_zone_id, str_prop_2) AS zone,
           coalesce(repeat_interval, 0) AS repeat_interval,
           nullif(repeat_count, -1) - times_triggered AS repeats_left,
           str_prop_1 AS unit, coalesce(int_prop_1, 0) AS units
    FROM {0}triggers t
    JOIN {0}job_details j USING (sched_name, job_name, job_group)
    LEFT JOIN {0}cron_triggers USING (sched_name, trigger_name, trigger_group)
    LEFT JOIN {0}simple_triggers USING (sched_name, trigger_name, trigger_group)
    LEFT JOIN {0}simprop_triggers USING (sched_name, trigger_name, trigger_group)
    WHERE sched_name = $1 AND next_fire_time > 0 AND trigger_state NOT IN ('COMPLETE', 'DELETED')
    ORDER BY trigger_group COLLATE "C", trigger_name COLLATE "C"
"""

# Only a clustered scheduler checks in. Any scheduler acquires a trigger shortly before it is due.
_THE_REST = """
    SELECT now(),
           ARRAY(SELECT job_class_name::text FROM {0}job_details
                 LEFT JOIN {0}triggers USING (sched_name, job_name, job_group)
                 WHERE sched_name = $1 AND trigger_name IS NULL GROUP BY 1 ORDER BY 1),
           ARRAY(SELECT concat(nullif(trigger_group, 'DEFAULT') || '.', trigger_name)
                 FROM {0}fired_triggers WHERE sched_name = $1 AND state = 'EXECUTING' ORDER BY 1),
           EXISTS (SELECT FROM {0}fired_triggers WHERE sched_name = $1)
           OR EXISTS (SELECT FROM {0}scheduler_state WHERE sched_name = $1
                      AND to_timestamp((last_checkin_time + 2 * checkin_interval) / 1000) > now())
"""


async def read(db: Database, prefix: str, scheduler: str | None) -> Scheduler:
    """`prefix` is Quartz's `tablePrefix`, which Quartz too puts into its SQL unquoted."""
    if not re.fullmatch(r'((\w+|"[\w -]+")\.)?\w*', prefix):
        raise LapseError(f"{prefix!r:.80} is not a table prefix. Write QRTZ_, or quartz.QRTZ_.")
    async with db.transaction(READ_SECONDS) as session:
        try:
            name = await _choose_scheduler(session, prefix, scheduler)
            rows = await session.fetch(_TRIGGERS.format(prefix), name)
            [(now, idle, running, is_active)] = await session.fetch(_THE_REST.format(prefix), name)
        except asyncpg.UndefinedTableError as error:
            raise LapseError(
                f"Quartz's tables are not there: {error.args[0]}. Check the database in the URL, "
                "and give their schema and prefix, as in --prefix quartz.QRTZ_."
            ) from None
    return Scheduler(now, [Trigger(**row) for row in rows], idle, running, is_active)


async def _choose_scheduler(session: Session, prefix: str, wanted: str | None) -> str:
    """Several are never merged: one that was renamed leaves triggers that no longer fire."""
    rows = await session.fetch(f"SELECT DISTINCT sched_name FROM {prefix}job_details ORDER BY 1")
    names: list[str] = [name for [name] in rows]
    if not names:
        raise LapseError("Quartz's tables hold no jobs. Does it keep them in memory instead?")
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise LapseError(f"Choose a scheduler with --scheduler. The tables hold: {', '.join(names)}.")
