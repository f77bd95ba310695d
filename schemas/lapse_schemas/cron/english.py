"""Puts a parsed expression into words."""

from collections.abc import Callable, Sequence
from itertools import groupby, product

from lapse_schemas.cron.days import ALL_MONTH_DAYS, ALL_WEEKDAYS, EVERY, LAST, MonthDay, Weekday
lazy from lapse_schemas.cron.schedule import Cron

# The calendar module's names follow the locale.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_NTH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}
_MOST_LISTED = 6


def describe(cron: Cron) -> str:
    times, dates = _times(cron), _dates(cron)
    if not dates and times[0] == "at" and ":" in times[1]:
        dates = ["every day"]
    if cron.years:
        dates.append(f"in {_series(cron.years)}")
    sentence = ", ".join([" ".join(times), *dates])
    return sentence[0].upper() + sentence[1:]


def _times(cron: Cron) -> list[str]:
    hours, minutes, seconds = cron.hours, cron.minutes, cron.seconds

    def clock(hour: int, minute: int = minutes[0], second: int = seconds[0]) -> str:
        return f"{hour:02}:{minute:02}" + (f":{second:02}" if seconds != (0,) else "")

    if len(hours) * len(minutes) * len(seconds) <= _MOST_LISTED:
        return ["at", _join([clock(*time) for time in product(hours, minutes, seconds)])]
    runs = _runs(hours)
    if len(minutes) == len(seconds) == 1 and len(runs) > 1:
        return ["at", _stepped(hours, clock) or _join([clock(hour) for hour in hours])]

    words, names_minutes = _within_hour(minutes, seconds)
    if len(runs) > 3 or (names_minutes and len(runs) == len(hours)):
        return [*words, "of" if names_minutes else "in", _counted(hours, "hour")]
    if names_minutes:
        words.append("of every hour")
    if len(hours) < 24:
        spans = [f"from {clock(r[0])} to {clock(r[-1], minutes[-1], seconds[-1])}" for r in runs]
        words.append(_join(spans))
    return words


def _within_hour(minutes: Sequence[int], seconds: Sequence[int]) -> tuple[list[str], bool]:
    """The firings of one hour, and whether the words end by naming particular minutes."""
    if seconds == (0,):
        if minutes == (0,):
            return ["every hour"], False
        if period := _period(minutes, "minute"):
            return [period], False
        return ["at", _counted(minutes, "minute")], True
    period = _period(seconds, "second")
    words = [period] if period else ["at", _counted(seconds, "second")]
    if len(minutes) == 60:
        return words if period else [*words, "of every minute"], False
    return [*words, "in" if period else "of", _counted(minutes, "minute")], True


def _period(values: Sequence[int], unit: str) -> str | None:
    """Say "every 15 minutes" only if that also holds from one hour to the next; */7 does not."""
    step = 60 // len(values)
    if len(values) == 1 or list(values) != list(range(0, 60, step)) or 60 % step:
        return None
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _dates(cron: Cron) -> list[str]:
    of_month, of_week, either = cron.days
    months = _series(cron.months, lambda month: _MONTHS[month - 1]) if len(cron.months) < 12 else ""
    in_months = [f"in {months}"] if months else []
    if of_month == ALL_MONTH_DAYS:
        if of_week == ALL_WEEKDAYS:
            return [f"every day in {months}"] if months else []
        weekdays = _weekdays(of_week, "and")
        is_range = " to " in weekdays and all(term.nth == EVERY for term in of_week)
        return [weekdays if is_range else f"on {weekdays}", *in_months]
    dates = f"on {_month_days(of_month)} of"
    if either:
        return [f"{dates} the month and also on {_weekdays(of_week, 'and')}", *in_months]
    dates = f"{dates} {months or 'every month'}"
    if of_week == ALL_WEEKDAYS:
        return [dates]
    return [dates, f"but only if that day is {_weekdays(of_week, 'or')}"]


def _month_days(terms: frozenset[MonthDay]) -> str:
    plain = sorted(term.day for term in terms if term.day > 0 and not term.nearest_weekday)
    phrases = [f"the {_series(plain, _ordinal)}"] if plain else []
    for day, nearest_weekday in sorted(terms, key=lambda term: (term.day < 0, term)):
        if day == LAST:
            phrases.append("the last weekday" if nearest_weekday else "the last day")
        elif day < 0 or nearest_weekday:
            name = _ordinal(day) if day > 0 else f"{_ordinal(-day)}-to-last day"
            phrases.append(f"the weekday nearest the {name}" if nearest_weekday else f"the {name}")
    return _join(phrases)


def _weekdays(terms: frozenset[Weekday], conjunction: str) -> str:
    plain = sorted(term.weekday for term in terms if term.nth == EVERY)
    phrases = [_WEEKDAYS[weekday] for weekday in plain]
    firsts = [weekday for weekday in plain if (weekday - 1) % 7 not in plain]
    if len(plain) > 2 and len(firsts) == 1:
        phrases = [f"{_WEEKDAYS[firsts[0]]} to {_WEEKDAYS[(firsts[0] + len(plain) - 1) % 7]}"]
    phrases += [
        f"the {_NTH[nth]} {_WEEKDAYS[weekday]} of the month"
        for weekday, nth in sorted(terms)
        if nth != EVERY
    ]
    return _join(phrases, conjunction)


def _counted(values: Sequence[int], unit: str) -> str:
    return f"{unit}{'s' * (len(values) > 1)} {_series(values)}"


def _series(values: Sequence[int], name: Callable[[int], str] = str) -> str:
    """Shorten a list to "1 to 5 and 9" or "0, 7, 14, ..., 56"."""
    phrases: list[str] = []
    for run in _runs(values):
        phrases += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return _stepped(values, name) or _join(phrases)


def _stepped(values: Sequence[int], name: Callable[[int], str]) -> str | None:
    if len(values) <= _MOST_LISTED or (step := values[1] - values[0]) == 1:
        return None
    if list(values) != list(range(values[0], values[-1] + 1, step)):
        return None
    return ", ".join([*map(name, values[:3]), "...", name(values[-1])])


def _runs(values: Sequence[int]) -> list[list[int]]:
    """Split ascending values into runs of consecutive ones."""
    groups = groupby(enumerate(values), key=lambda pair: pair[1] - pair[0])
    return [[value for _, value in group] for _, group in groups]


def _ordinal(number: int) -> str:
    suffixes = {} if 11 <= number <= 13 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{suffixes.get(number % 10, 'th')}"


def _join(phrases: Sequence[str], conjunction: str = "and") -> str:
    *others, last = phrases
    return f"{', '.join(others)} {conjunction} {last}" if others else last
