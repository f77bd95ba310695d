"""Prometheus metrics. A `source` is an expiry or an action, so labels stay few."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from lapse_runtime.fleet.clock import SECOND

disable_created_metrics()  # type: ignore[no-untyped-call]

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0)


class Lateness(Collector):
    """A histogram that takes a batch at once: observing a million rows singly costs seconds."""

    def __init__(self) -> None:
        self._totals: dict[str, list[float]] = {}  # the cumulative buckets, the count, the sum

    def observe(self, source: str, started: int, dues: Sequence[float]) -> None:
        """`dues` are in ascending order."""
        totals = self._totals.setdefault(source, [0.0] * (len(SECONDS) + 2))
        for place, bound in enumerate(SECONDS):
            totals[place] += len(dues) - bisect_left(dues, started - bound * SECOND)
        totals[-2] += len(dues)
        totals[-1] += max(0, started * len(dues) - sum(dues)) / SECOND

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(
            "lapse_lateness_seconds",
            "From a deadline to the start of its first attempt.",
            labels=["source"],
        )
        for source, (*buckets, total) in self._totals.items():
            bounds = [*map(str, SECONDS), "+Inf"]
            family.add_metric([source], list(zip(bounds, buckets, strict=True)), total)
        yield family


LATENESS = Lateness()
REGISTRY.register(LATENESS)

BUILD = Gauge("lapse_build_info", "Always 1.", ["version", "role"])
LOOP_FAILURES = Counter("lapse_loop_failures", "Passes of a loop that failed.", ["loop"])

SCAN_SECONDS = Counter("lapse_scan_seconds", "Time spent in scans.", ["source", "lane"])
EMITTED = Counter("lapse_emitted_keys", "Keys sent to workers.", ["source"])
RESENT = Counter("lapse_resent_keys", "Keys sent again for want of an answer.", ["source"])

OUTCOMES = Counter("lapse_outcomes", "Attempts, skips and vetoes.", ["source", "outcome"])
STALE_HINTS = Counter(
    "lapse_stale_hints", "Hinted rows that were gone, moved or locked.", ["source"]
)
CLAIM_SECONDS = Histogram(
    "lapse_claim_seconds", "Length of a claim's transaction.", ["source"], buckets=SECONDS
)
ACTION_SECONDS = Histogram(
    "lapse_action_seconds", "Mean length of the attempts in a batch.", ["source"], buckets=SECONDS
)
HELD_KEYS = Gauge("lapse_held_keys", "Keys that this worker holds until they are due.")
REJECTED = Counter("lapse_rejected_messages", "Messages that a worker did not hold.", ["reason"])
CONSUMER_LAG = Gauge("lapse_consumer_lag_records", "Records not yet read.", ["topic"])
REBALANCES = Counter("lapse_rebalances", "Partition assignments received.")
