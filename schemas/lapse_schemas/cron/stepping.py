"""Stepping the wall clock through a day, which croniter does for every dialect.

It is given only plain lists of numbers and times without a zone. Its own reading of weekdays,
`L`, `W` and clock changes differs from that of the programs whose expressions we take.
"""

from functools import lru_cache

from croniter import croniter

from lapse_schemas.cron.clock import DAY


@lru_cache(maxsize=65536)
def time_from(
    earliest: int, seconds: tuple[int, ...], minutes: tuple[int, ...], hours: tuple[int, ...]
) -> int:
    """The first matching time from `earliest` on, in seconds since midnight. It may be tomorrow's.

    A step of croniter costs far more than all the rest of planning a slot. So each field is
    stepped by itself: there are then few different questions, and the cache answers nearly all.
    """
    time = earliest
    while True:
        for pattern, values, unit, period in (
            ("0 {} * * * 0", hours, 3600, DAY),
            ("{} * * * * 0", minutes, 60, 3600),
            ("* * * * * {}", seconds, 1, 60),
        ):
            place = time % period // unit * unit
            if (wait := _step(pattern, values, place) - place) > 0:
                time += wait - time % unit
                break
        else:
            return time


@lru_cache(maxsize=65536)
def _step(pattern: str, values: tuple[int, ...], earliest: int) -> int:
    stepper = croniter(pattern.format(",".join(map(str, values))), DAY + earliest - 1.0)
    return int(stepper.get_next(float)) - DAY
