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
    minute, second = divmod(earliest, 60)
    if _minute_from(minute, minutes, hours) == minute:
        if (second := _step("* * * * * {}", seconds, second)) < 60:
            return minute * 60 + second
        minute += 1
    return _minute_from(minute, minutes, hours) * 60 + seconds[0]


@lru_cache(maxsize=65536)
def _minute_from(earliest: int, minutes: tuple[int, ...], hours: tuple[int, ...]) -> int:
    """The same in whole minutes."""
    hour, minute = divmod(earliest, 60)
    if _step("0 {} * * * 0", hours, hour * 3600) == hour * 3600:
        if (minute := _step("{} * * * * 0", minutes, minute * 60) // 60) < 60:
            return hour * 60 + minute
        hour += 1
    return _step("0 {} * * * 0", hours, hour * 3600) // 60 + minutes[0]


@lru_cache(maxsize=65536)
def _step(pattern: str, values: tuple[int, ...], earliest: int) -> int:
    stepper = croniter(pattern.format(",".join(map(str, values))), DAY + earliest - 1.0)
    return int(stepper.get_next(float)) - DAY
