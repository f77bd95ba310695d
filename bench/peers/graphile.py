"""Graphile Worker, batched as its performance page advises."""

from dataclasses import dataclass

from bench.children import Command
from bench.contender import Run
from bench.peers.base import PROGRAMS, Installation, Peer

INSTALLATION = Installation(PROGRAMS / "graphile", ["npm", "install", "--loglevel=error"])


@dataclass(frozen=True, kw_only=True)
class Graphile(Peer):
    concurrency: int = 24
    local_queue: int = 500
    poll_ms: int = 20

    version = "0.18.1"
    unfinished = "SELECT true FROM graphile_worker._private_jobs ORDER BY id DESC LIMIT 1"

    def fetch(self) -> None:
        INSTALLATION.ensure()

    def command(self, run: Run) -> Command:
        return ["node", INSTALLATION.path / "worker.mjs"]

    async def prepare(self, run: Run) -> None:
        await run.children.call("migrate", [*self.command(run), "migrate"])
        await run.db.execute("""
            SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
                SELECT ('job', to_json(id), NULL, expires_at, NULL, id::text, NULL, NULL)
                       ::graphile_worker.job_spec
                FROM coupon ORDER BY coupon.id))""")
