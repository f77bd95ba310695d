"""The geometry of the overview's charts, which the page draws as SVG. Heights are percentages."""

import math
from typing import NamedTuple

from lapse.operations.reports.activity import Activity, Bucket

_PROMPT = 0.001  # seconds; the foot of the lateness scale


class Column(NamedTuple):
    bucket: Bucket
    inner: float
    outer: float


class Chart(NamedTuple):
    top: float  # the values at the three lines
    middle: float
    bottom: float
    columns: list[Column]


def throughput(activity: Activity) -> Chart:
    """Firings a second: those done, and above them those that failed."""
    seconds, buckets = activity.bucket_seconds, activity.buckets
    top = _round_up(max(each.done + each.failed for each in buckets) / seconds or 1)
    scale = 100 / seconds / top
    columns = [Column(b, b.done * scale, (b.done + b.failed) * scale) for b in buckets]
    return Chart(top, top / 2, 0, columns)


def lateness(activity: Activity) -> Chart:
    """The median and the worst. Logarithmic, or one backlog would flatten all the rest."""

    def decades(seconds: float | None) -> float:
        return math.log10(max(seconds or 0, _PROMPT) / _PROMPT)

    highest = max(decades(each.worst_lateness_seconds) for each in activity.buckets)
    half = max(1, math.ceil(highest / 2))

    def height(seconds: float | None) -> float:
        return 0 if seconds is None else max(1, 50 * decades(seconds) / half)

    columns = [
        Column(each, height(each.median_lateness_seconds), height(each.worst_lateness_seconds))
        for each in activity.buckets
    ]
    return Chart(_PROMPT * 100**half, _PROMPT * 10**half, _PROMPT, columns)


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next((step * power for step in (1, 2, 3, 4, 6, 8) if step * power >= value), 10 * power)
