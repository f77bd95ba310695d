"""How long a worker rests between batches of old backlog, so that the application comes first.

Rests are multiples of the time that a batch took, so they suit a server of any speed.
"""

from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.loops import Signal
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import server_load
from lapse_runtime.store.server_load import Sample

OLD = 60 * SECOND  # overdue by less than this, a deadline is never held back
REST_BESIDE_OTHERS = 2.0
REST_BEHIND_REPLICA = 15.0
LAGGING = 3.0  # seconds
# The server is busy with this many of others' transactions open on average. A few more may be
# readers, since a dashboard that polls is no reason to slow down.
BUSY_WRITERS = 0.3
BUSY_TRANSACTIONS = 1.5
SAMPLE_EVERY = 0.2
SMOOTHING = 0.25


class Pacing:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._last: Sample | None = None
        self._transactions = self._writers = 0.0
        self._wanted = Signal()

    def rest(self) -> float:
        """The rest after each batch, as a multiple of its time. 0 is full speed."""
        self._wanted.wake()
        if self._last and self._last.replica_lag > LAGGING:
            return REST_BEHIND_REPLICA
        is_busy = self._writers > BUSY_WRITERS or self._transactions > BUSY_TRANSACTIONS
        return REST_BESIDE_OTHERS if is_busy else 0

    async def sample(self) -> float:
        """Look at the server, but only while there is old backlog."""
        await self._wanted.wait()
        self.observe(await server_load.sample(self._db))
        return SAMPLE_EVERY

    def observe(self, sample: Sample) -> None:
        """Only new transactions count: one that stays open, as a dump's does, may be idle."""
        if last := self._last:
            new = sample.transactions - last.transactions
            self._transactions += SMOOTHING * (len(new) - self._transactions)
            self._writers += SMOOTHING * (len(new & sample.writers) - self._writers)
        self._last = sample
