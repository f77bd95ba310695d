"""Gauges that are read from the database, and so are reported even when every worker is dead."""

from prometheus_client import Gauge

from lapse_runtime.node import Node

PARKED = Gauge("lapse_parked_firings", "Firings whose retries are exhausted.")


async def measure(node: Node) -> None:
    PARKED.set(await node.db.fetchval("SELECT count(*) FROM lapse.failure"))
