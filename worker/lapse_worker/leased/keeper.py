"""Renewing a worker's leases, from the heartbeat's thread."""

from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import leases
from lapse_schemas.units import MICROSECOND
from lapse_worker.leased.running_lease import Lease

SAFETY = 0.9  # we stop this far into a lease that was not renewed, before anyone else may start


class LeaseKeeper:
    """Renews this worker's leases with each heartbeat."""

    def __init__(self, node: Node) -> None:
        self.held: dict[int, Lease] = {}
        self._clock = node.clock
        self._length = node.settings.lease
        node.heartbeat.duties.append(self._renew)

    def ours_until(self) -> int:
        """How long a lease that is granted or renewed after this instant can be relied on."""
        return self._clock.micros() + int(SAFETY * (self._length // MICROSECOND))

    async def cancel_lost(self) -> None:
        for lease in self.held.values():
            lease.cancel_if_lost()

    async def _renew(self, session: Session) -> None:
        until, now = self.ours_until(), self._clock.micros()
        # Most leases end within milliseconds, and never need it.
        aging = [lease for lease in self.held.copy().values() if now - lease.granted > 200_000]
        if aging:
            renewed = await leases.renew(session, [lease.id for lease in aging], self._length)
            for lease in aging:
                if lease.id not in renewed:
                    lease.ours_until = 0
                elif renewed[lease.id] and lease.ours_until:
                    lease.ours_until = until
