"""Handlers that update a row through an ORM: on Lapse, and on Procrastinate."""

import asyncio
import sys
from dataclasses import dataclass
from typing import ClassVar

from bench.children import Command
from bench.contender import Run
from bench.ours.contenders import Remote
from bench.peers.base import PROGRAMS, Installation, Peer

INSTALLATION = Installation(
    PROGRAMS / "procrastinate",
    [sys.executable, "-m", "venv", "venv"],
    ["venv/bin/pip", "install", "--quiet", "--requirement", "requirements.txt"],
)


@dataclass(frozen=True, kw_only=True)
class OrmJobs(Remote):
    """The update commits with the job."""

    orm: str
    processes: int = 2
    at_once: int = 8

    async def start(self, run: Run) -> None:
        command: Command = [sys.executable, PROGRAMS / "orms" / "on_lapse.py"]
        settings = {"BENCH_ORM": self.orm, "BENCH_AT_ONCE": str(self.at_once)}
        applications = (
            run.children.spawn(f"application-{copy}", command, ready="Running job", **settings)
            for copy in range(self.processes)
        )
        await asyncio.gather(super().start(run), *applications)


@dataclass(frozen=True, kw_only=True)
class Procrastinate(Peer):
    """The update commits by itself, and the job is then deleted."""

    orm: str
    processes: int = 2
    at_once: int = 8

    version = "3.12.0"
    settles_in: ClassVar[float] = 1.0  # it connects after it has printed `ready`
    unfinished = "SELECT true FROM procrastinate_jobs ORDER BY id DESC LIMIT 1"

    def fetch(self) -> None:
        INSTALLATION.ensure()

    def command(self, run: Run) -> Command:
        return [INSTALLATION.path / "venv/bin/python", PROGRAMS / "orms" / "on_procrastinate.py"]

    async def prepare(self, run: Run) -> None:
        await run.children.call("migrate", [*self.command(run), "migrate"])
        await run.db.execute("""
            INSERT INTO procrastinate_jobs (queue_name, task_name, args, scheduled_at)
            SELECT 'default', 'job', jsonb_build_object('id', id), expires_at
            FROM coupon ORDER BY coupon.id""")
