"""PgQueuer on asyncpg and uvloop, with its default, durable tables."""

import sys
from dataclasses import dataclass

from bench.children import Command
from bench.contender import Run
from bench.peers.base import PROGRAMS, Installation, Peer

INSTALLATION = Installation(
    PROGRAMS / "pgqueuer",
    [sys.executable, "-m", "venv", "venv"],
    ["venv/bin/pip", "install", "--quiet", "--requirement", "requirements.txt"],
)


@dataclass(frozen=True, kw_only=True)
class PgQueuer(Peer):
    batch: int = 1000
    connections: int = 20

    version = "2.5.0"
    unfinished = "SELECT true FROM pgqueuer ORDER BY id DESC LIMIT 1"

    def fetch(self) -> None:
        INSTALLATION.ensure()

    def command(self, run: Run) -> Command:
        return [INSTALLATION.path / "venv/bin/python", INSTALLATION.path / "worker.py"]

    async def prepare(self, run: Run) -> None:
        await run.children.call("migrate", [*self.command(run), "migrate"])
        # Its own `enqueue` takes a delay, not an instant.
        await run.db.execute("""
            INSERT INTO pgqueuer (priority, status, entrypoint, payload, dedupe_key, execute_after)
            SELECT 0, 'queued', 'job', id::text::bytea, id::text, expires_at
            FROM coupon ORDER BY coupon.id""")
