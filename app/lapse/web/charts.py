"""The geometry of the overview's charts, which the page draws as SVG. Heights are percentages."""

import math
from typing import NamedTuple

from lapse.operations.activity import Activity, Bucket


class Column(NamedTuple):
    bucket: Bucket
    inner: float
    outer: float


class Chart(NamedTuple):
    top: float  # the value at the full height
    columns: list[Column]


def throughput(activity: Activity) -> Chart:
    """Firings a second: those done, and above them those that failed."""
    seconds = activity.bucket_seconds
    return _scaled(
        [
            Column(each, each.done / seconds, (each.done + each.failed) / seconds)
            for each in activity.buckets
        ]
    )


def lateness(activity: Activity) -> Chart:
    """Seconds: the median, and behind it the worst."""
    return _scaled(
        [
            Column(each, each.median_lateness_seconds or 0, each.worst_lateness_seconds or 0)
            for each in activity.buckets
        ]
    )


def _scaled(columns: list[Column]) -> Chart:
    highest = max(column.outer for column in columns)
    top = _round_up(highest) if highest > 0 else 1
    return Chart(
        top, [Column(each, 100 * inner / top, 100 * outer / top) for each, inner, outer in columns]
    )


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next((step * power for step in (1, 2, 3, 4, 6, 8) if step * power >= value), 10 * power)
