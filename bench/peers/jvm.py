"""Quartz and db-scheduler. Their timers are set in SQL, which is far quicker than their APIs."""

import zipfile
from dataclasses import dataclass
from typing import ClassVar

from bench.children import Command
from bench.contender import Run
from bench.peers.base import PROGRAMS, Installation, Peer

INSTALLATION = Installation(
    PROGRAMS / "jvm",
    ["mvn", "--quiet", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=lib"],
    ["javac", "-cp", "lib/*", "QuartzWorker.java", "DbSchedulerWorker.java", "Bench.java"],
)


@dataclass(frozen=True, kw_only=True)
class JvmPeer(Peer):
    threads: int = 20

    main_class: ClassVar[str]

    def fetch(self) -> None:
        INSTALLATION.ensure()

    def command(self, run: Run) -> Command:
        return ["java", "-cp", f"{INSTALLATION.path}:{INSTALLATION.path}/lib/*", self.main_class]


@dataclass(frozen=True, kw_only=True)
class Quartz(JvmPeer):
    """The clustered JDBC store, acquiring a trigger for each free thread at once."""

    main_class = "QuartzWorker"
    version = "2.5.2"
    unfinished = "SELECT true FROM qrtz_simple_triggers LIMIT 1"

    async def prepare(self, run: Run) -> None:
        with zipfile.ZipFile(INSTALLATION.path / f"lib/quartz-{self.version}.jar") as jar:
            tables = jar.read("org/quartz/impl/jdbcjobstore/tables_postgres.sql")
        await run.db.execute(tables.decode())
        await run.db.execute("""
            INSERT INTO qrtz_job_details (
                sched_name, job_name, job_group, job_class_name,
                is_durable, is_nonconcurrent, is_update_data, requests_recovery)
            VALUES ('bench', 'job', 'DEFAULT', 'QuartzWorker', true, false, false, false);

            INSERT INTO qrtz_triggers (
                sched_name, trigger_name, trigger_group, job_name, job_group, next_fire_time,
                start_time, priority, trigger_state, trigger_type, misfire_instr)
            SELECT 'bench', id, 'DEFAULT', 'job', 'DEFAULT', ms, ms, 5, 'WAITING', 'SIMPLE', -1
            FROM coupon, ceil(extract(epoch FROM expires_at) * 1000) ms;

            INSERT INTO qrtz_simple_triggers
            SELECT 'bench', id, 'DEFAULT', 0, 0, 0 FROM coupon""")


@dataclass(frozen=True, kw_only=True)
class DbScheduler(JvmPeer):
    """Lock-and-fetch polling. A handler's update commits with the removal of its task."""

    poll_ms: int = 20
    fetch_per_thread: int = 20

    main_class = "DbSchedulerWorker"
    version = "16.12.0"
    unfinished = "SELECT true FROM scheduled_tasks ORDER BY execution_time DESC LIMIT 1"

    async def prepare(self, run: Run) -> None:
        await run.db.execute("""
            CREATE TABLE scheduled_tasks (
                task_name text, task_instance text, task_data bytea, priority smallint,
                execution_time timestamptz NOT NULL, version bigint NOT NULL,
                picked boolean NOT NULL, picked_by text, last_heartbeat timestamptz,
                last_success timestamptz, last_failure timestamptz, consecutive_failures integer,
                PRIMARY KEY (task_name, task_instance));

            INSERT INTO scheduled_tasks (task_name, task_instance, execution_time, picked, version)
            SELECT 'job', id, expires_at, false, 1 FROM coupon ORDER BY id;

            CREATE INDEX ON scheduled_tasks (execution_time);
            CREATE INDEX ON scheduled_tasks (last_heartbeat)""")
