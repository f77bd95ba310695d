"""Giving the work of instances that died to the others."""

import time
from datetime import timedelta

from lapse_runtime.fleet.heartbeat import SILENCE
from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import log
from lapse_runtime.postgres.pool import local_settings
from lapse_runtime.store import fleet, leases, setbacks
from lapse_schemas.hints import SourceId

_SETTINGS = local_settings(lock_timeout="'100ms'", idle_in_transaction_session_timeout="'3s'")
UNSERVED_AFTER = 10.0  # seconds; in a deploy, the workers that have an action may start later


async def recover_from_deaths(node: Node) -> None:
    """After an outage everyone looks dead, so this waits until we have been heard for a while."""
    heard_for, lease = node.heartbeat.connected_for(), node.settings.lease
    if heard_for < SILENCE:
        return
    has_starts, has_leases = await setbacks.awaits_recovery(node.db)
    if has_starts:
        async with node.db.transaction() as session:
            await session.execute(_SETTINGS)
            found = await setbacks.count_deaths(session)
        for source, worker, rows in found:
            log.warning("a worker died in mid-firing", silent=worker, source=source, firings=rows)
    if heard_for < lease.total_seconds() / 2:
        return
    while has_leases:
        async with node.db.transaction() as session:
            await session.execute(_SETTINGS)
            has_leases = bool(await leases.take_back_expired(session, lease))


async def end_silent_instances(node: Node) -> None:
    """Ending a transaction repeats no effect, so this need not wait out a whole lease."""
    silence = max(node.settings.lease / 2, timedelta(seconds=2))
    if node.heartbeat.connected_for() >= silence.total_seconds():
        for name, ended in (await fleet.end_dead_instances(node.db, silence)).items():
            log.warning("an instance has gone silent", silent=name, transactions_ended=ended)


class Unserved:
    """Reports sources that no running worker can serve, as when a handler has left the code."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._since: dict[SourceId, float] = {}

    async def report(self) -> None:
        node, now, since = self._node, time.monotonic(), {}
        workers, catalog = node.heartbeat.workers, node.catalog
        for source in catalog.sources:
            lacks = [worker.lacks(source, catalog) for worker in workers]
            if not (lacks and all(lacks) and node.owns(source)):
                node.broken.clear(source, "workers")
                continue
            since[source] = self._since.get(source, now)
            if now - since[source] > UNSERVED_AFTER:
                node.broken.report(source, "workers", lacks[0] or "")
        self._since = since
