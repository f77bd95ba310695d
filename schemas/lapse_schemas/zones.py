"""Time zone names, limited to those that mean the same to people, Python and PostgreSQL."""

import re
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo

_LONGEST_NAME = 64
_LONGEST_ABBREVIATION = 4
_OFFSET = re.compile(r"(etc/)?(utc|gmt)?\s*[+-]\d.*")


@lru_cache(maxsize=1024)
def parse_zone(name: str) -> ZoneInfo:
    """Return the zone called Area/City or UTC, in any letter case; ValueError gives the cure."""
    shown = name.strip()[:_LONGEST_NAME]
    wanted = shown.lower().replace(" ", "_")
    if known := _names().get(wanted):
        return ZoneInfo(known)
    if _OFFSET.fullmatch(shown.lower()):
        problem = "is an offset, whose sign PostgreSQL and ISO 8601 read in opposite ways"
    elif suggestion := _suggest(wanted):
        raise ValueError(f"time zone {shown!r} is not known; did you mean {suggestion!r}?")
    elif wanted.isalpha() and len(wanted) <= _LONGEST_ABBREVIATION:
        problem = "looks like an abbreviation, and those differ by country and season"
    else:
        problem = "is not known"
    raise ValueError(f"time zone {shown!r} {problem}; write Area/City, such as Asia/Seoul, or UTC")


@cache
def _names() -> dict[str, str]:
    """Map each accepted name, in lower case, to its spelling."""
    listed = files("tzdata").joinpath("zones").read_text(encoding="ascii").split()
    places = [name for name in listed if "/" in name and not name.startswith("Etc/")]
    return {name.lower(): name for name in places} | {"utc": "UTC", "etc/utc": "UTC"}


def _suggest(wanted: str) -> str | None:
    if wanted in ("z", "gmt", "etc/gmt"):
        return "UTC"
    cities = {key.rpartition("/")[2]: name for key, name in _names().items()}
    if len(wanted) <= _LONGEST_ABBREVIATION:  # EST is no typo for Brazil/West
        return cities.get(wanted)
    for typed, choices in ((wanted.rpartition("/")[2], cities), (wanted, _names())):
        if close := get_close_matches(typed, choices, n=1, cutoff=0.8):
            return choices[close[0]]
    return None
