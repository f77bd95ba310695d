"""River, with the settings of its own `river bench`."""

from dataclasses import dataclass

from bench.children import Command
from bench.contender import Run
from bench.peers.base import PROGRAMS, Installation, Peer

INSTALLATION = Installation(PROGRAMS / "river", ["go", "build", "-mod=mod", "-o", "worker"])


@dataclass(frozen=True, kw_only=True)
class River(Peer):
    workers: int = 2000
    connections: int = 64
    poll_ms: int = 20

    version = "0.52.0"
    unfinished = """
        (SELECT true FROM river_job WHERE state = 'available' AND queue = 'default'
         ORDER BY priority DESC, scheduled_at DESC, id DESC LIMIT 1)
        UNION ALL (SELECT true FROM river_job WHERE state = 'running' AND queue = 'default'
         ORDER BY priority DESC, scheduled_at DESC, id DESC LIMIT 1) LIMIT 1"""

    def fetch(self) -> None:
        INSTALLATION.ensure()

    def command(self, run: Run) -> Command:
        return [INSTALLATION.path / "worker"]

    async def prepare(self, run: Run) -> None:
        await run.children.call("migrate", [*self.command(run), "migrate"])
        # Its own `Insert` would make them `scheduled`, to be released by a pass every 5 s. As
        # `available` they still wait for their time, and River is spared that pass.
        await run.db.execute("""
            INSERT INTO river_job (state, kind, args, max_attempts, scheduled_at)
            SELECT 'available', 'job', jsonb_build_object('id', id), 25, expires_at
            FROM coupon ORDER BY coupon.id""")
