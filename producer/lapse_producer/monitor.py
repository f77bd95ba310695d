"""Gauges that are read from the database, and so are reported even when every worker is dead.

Each series comes from one producer: a source's from its owner, the rest from the monitor's. What
cannot be read is left out, so that an old value never passes for a current one.
"""

import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import asyncpg
from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from lapse_producer.scan.pages import SCAN_SETTINGS, Stretch, read_page
from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Database, local_settings
from lapse_runtime.store import concerns, health, schedules
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas.hints import SourceId
from lapse_schemas.units import to_micros

MOST_COUNTED = 100_000
MOST_SERIES = 100  # of those that are labelled by schedule
REST, LONGEST_REST = 5, 60
SOURCES_A_SECOND = 20
_SETTINGS = SCAN_SETTINGS + local_settings(statement_timeout="'3s'")


class Gauge(NamedTuple):
    name: str
    meaning: str
    labels: tuple[str, ...] = ("source",)


OLDEST = Gauge(
    "lapse_oldest_overdue_seconds", "Age of the oldest overdue deadline.", ("source", "work")
)
OVERDUE = Gauge("lapse_overdue_deadlines", f"Overdue deadlines, counted up to {MOST_COUNTED}.")
READABLE = Gauge("lapse_source_readable", "Whether the source's overdue deadlines could be read.")
ABLE = Gauge("lapse_able_workers", "Live workers that can act on the source.")
WORKERS = Gauge("lapse_live_workers", "Workers that are alive and have partitions.", ())
PARKED = Gauge("lapse_parked_firings", "Firings whose retries are exhausted.")
RUNNING = Gauge("lapse_leased_firings", "Firings that are running under a lease.")
BROKEN = Gauge("lapse_definition_broken", "1 while a definition fails whole.", ("definition",))
CONCERN = Gauge("lapse_concern", "1 while something needs a person.", ("state", "name"))
NEXT = Gauge("lapse_next_firing_timestamp_seconds", "A schedule's next firing.", ("schedule",))
GAUGES = OLDEST, OVERDUE, READABLE, ABLE, WORKERS, CONCERN, PARKED, RUNNING, BROKEN, NEXT


class Reading(NamedTuple):
    gauge: Gauge
    labels: tuple[str, ...]
    value: float


class Readings(Collector):
    def __init__(self) -> None:
        self.latest: list[Reading] = []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families = {
            gauge: GaugeMetricFamily(gauge.name, gauge.meaning, labels=gauge.labels)
            for gauge in GAUGES
        }
        for gauge, labels, value in self.latest:
            families[gauge].add_metric(labels, value)
        return iter(families.values())


READINGS = Readings()
REGISTRY.register(READINGS)


async def measure(node: Node) -> float:
    """Return a rest that keeps the monitor to a twentieth of one connection's time, or less."""
    started, readings = time.monotonic(), []
    try:
        readings = await read(node)
    finally:
        READINGS.latest = readings
    for_sources = len(node.catalog.all_sources) / SOURCES_A_SECOND
    return min(max(REST, for_sources, 20 * (time.monotonic() - started)), LONGEST_REST)


async def read(node: Node) -> list[Reading]:
    catalog = node.catalog
    workers = node.heartbeat.workers
    readings = [Reading(WORKERS, (), len(workers))]
    changes = await health.expiries_changed_at(node.db)
    changed_at = {SourceId("expiry", name): at for name, at in changes.items()}
    for source, sql in catalog.all_sources.items():
        if node.owns(source):
            able = sum(worker.can_serve(source, catalog) for worker in workers)
            readings.append(Reading(ABLE, (str(source),), able))
            readings += await _read_source(node, source, sql, changed_at.get(source))
    if node.owns("monitor"):
        readings += await _read_fleet_wide(node.db)
    return readings


async def _read_fleet_wide(db: Database) -> list[Reading]:
    next_firings = await schedules.next_firings(db, MOST_SERIES)
    by_name: dict[Gauge, Mapping[str, float]] = {
        PARKED: await health.parked_counts(db),
        RUNNING: await health.running_counts(db),
        BROKEN: dict.fromkeys(islice(await health.broken(db), MOST_SERIES), 1),
        NEXT: {name: at.timestamp() for name, at in next_firings.items()},
    }
    needs = dict.fromkeys((each.state, each.name or "") for each in await concerns.find(db))
    return [
        Reading(gauge, (name,), value)
        for gauge, values in by_name.items()
        for name, value in values.items()
    ] + [Reading(CONCERN, labels, 1) for labels in islice(needs, MOST_SERIES)]


async def _read_source(
    node: Node, source: SourceId, sql: DeadlineSql, changed_at: datetime | None
) -> list[Reading]:
    label = str(source)
    try:
        async with node.db.transaction() as session:
            await session.execute(_SETTINGS)
            [(count, oldest)] = await session.connection.fetch(sql.overdue, MOST_COUNTED)
        dues = await _by_kind_of_work(node, sql, oldest, changed_at) if oldest else {}
    except asyncpg.PostgresError, TimeoutError:
        if node.heartbeat.problem():  # the server is at fault, not the source
            raise
        return [Reading(READABLE, (label,), 0)]
    now = node.clock.micros()
    return [
        Reading(READABLE, (label,), 1),
        Reading(OVERDUE, (label,), count),
        *(
            Reading(OLDEST, (label, work), max(0, now - dues.get(work, now)) / SECOND)
            for work in ("fresh", "backlog", "paused")
        ),
    ]


async def _by_kind_of_work(
    node: Node, sql: DeadlineSql, oldest: datetime, changed_at: datetime | None
) -> dict[str, int]:
    """Backlog waits for a `rate`, or was overdue when its expiry was last applied or resumed."""
    if not sql.expiry.enabled:
        return {"paused": to_micros(oldest)}
    if sql.expiry.rate:
        return {"backlog": to_micros(oldest)}
    if not changed_at or oldest > changed_at:
        return {"fresh": to_micros(oldest)}
    now = node.clock.micros()
    _, fresh = await read_page(node.db, sql, Stretch(to_micros(changed_at), now), 1, now)
    return {"backlog": to_micros(oldest), "fresh": min(fresh, default=now)}
