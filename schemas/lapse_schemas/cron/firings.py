"""The coming firings of one or several expressions."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, timezone
from itertools import groupby, islice
from zoneinfo import ZoneInfo

from lapse_schemas.cron.dialects import parse
from lapse_schemas.cron.fields import Dialect
from lapse_schemas.cron.schedule import Cron
from lapse_schemas.zones import parse_zone

MAX_COUNT = 1_000_000


def merged(crons: Iterable[Cron], instant: datetime, zone: ZoneInfo) -> Iterator[datetime]:
    """As `Cron.after`, for several triggers. Firings that coincide come once."""
    streams = [cron.after(instant, zone) for cron in crons]
    if len(streams) == 1:
        return streams[0]
    return (firing for firing, _ in groupby(heapq.merge(*streams)))


def next_firings(
    cron: str | Sequence[str],
    zone: str = "UTC",
    after: datetime | None = None,
    count: int = 5,
    dialect: Dialect | None = None,
) -> list[datetime]:
    """The first `count` firings strictly after `after` (default: now), fewer if they run out.

    Each shows the local time in `zone` with a fixed offset, because Python compares and subtracts
    datetimes that share a ZoneInfo by their clock readings, which is wrong across a clock change.
    Raises ValueError for a malformed expression, an unknown zone or a naive `after`.
    """
    if not 0 <= count <= MAX_COUNT:
        raise ValueError(f"count {count}: ask for 0 to {MAX_COUNT:,} firings")
    place = parse_zone(zone)
    crons = [
        parse(expression, dialect) for expression in ([cron] if isinstance(cron, str) else cron)
    ]
    firings = merged(crons, after or datetime.now(UTC), place)
    return [_with_fixed_offset(firing.astimezone(place)) for firing in islice(firings, count)]


def _with_fixed_offset(local: datetime) -> datetime:
    fixed = timezone(local.utcoffset() or timedelta(), local.tzname() or "")
    return local.replace(tzinfo=fixed, fold=0)
