"""The coming firings of one or several expressions."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, timezone
from itertools import groupby, islice
from zoneinfo import ZoneInfo

from lapse_schemas.cron.dialects import parse
from lapse_schemas.cron.fields import Dialect
from lapse_schemas.cron.schedule import Cron, Move
from lapse_schemas.zones import parse_zone

MAX_COUNT = 1_000_000


def merged(
    crons: Iterable[Cron], instant: datetime, zone: ZoneInfo, move: Move | None = None
) -> Iterator[datetime]:
    """As `Cron.after`, for several triggers. Firings that coincide come once."""
    streams = [cron.after(instant, zone, move) for cron in crons]
    if len(streams) == 1:
        return streams[0]
    return (firing for firing, _ in groupby(heapq.merge(*streams)))


def zone_of(crons: Sequence[Cron], given: str | None) -> str:
    """The zone that is given or that the prefixes name, or else UTC. They must agree."""
    if given is not None:
        given = parse_zone(given).key
    zones = sorted({cron.zone or given or "UTC" for cron in crons} | {given or ""} - {""})
    if len(zones) > 1:
        raise ValueError(
            f"the expressions and their zone disagree: {' and '.join(zones)}. "
            "Remove the CRON_TZ= or TZ= prefix, or name the same zone everywhere"
        )
    return zones[0] if zones else "UTC"


def next_firings(
    cron: str | Sequence[str],
    zone: str | None = None,
    after: datetime | None = None,
    count: int = 5,
    dialect: Dialect | None = None,
    name: str | None = None,
) -> list[datetime]:
    """The first `count` firings strictly after `after` (default: now), fewer if they run out.

    Each shows the local time in `zone` with a fixed offset, because Python compares and subtracts
    datetimes that share a ZoneInfo by their clock readings, which is wrong across a clock change.
    `zone` is UTC unless a prefix names one. `name` is the schedule's, for Jenkins's H.
    Raises ValueError for a malformed expression, an unknown zone or a naive `after`.
    """
    if not 0 <= count <= MAX_COUNT:
        raise ValueError(f"count {count}: ask for 0 to {MAX_COUNT:,} firings")
    crons = [parse(text, dialect, name) for text in ([cron] if isinstance(cron, str) else cron)]
    place = parse_zone(zone_of(crons, zone))
    firings = merged(crons, after or datetime.now(UTC), place)
    return [_with_fixed_offset(firing.astimezone(place)) for firing in islice(firings, count)]


def _with_fixed_offset(local: datetime) -> datetime:
    fixed = timezone(local.utcoffset() or timedelta(), local.tzname() or "")
    return local.replace(tzinfo=fixed, fold=0)
