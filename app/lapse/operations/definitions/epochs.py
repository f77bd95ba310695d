"""Whether a column's numbers are times in the unit that its expiry declares."""

import time
from collections import Counter

from lapse_runtime.postgres.pool import Session
from lapse_schemas.definitions.expiry import EARLIEST_DUE, TICKS_PER_SECOND

# 1980 to 2200. The units' ranges do not overlap, and what stands for "never" is outside them all.
_LIKELY_SECONDS = EARLIEST_DUE.timestamp(), 7.26e9
_DATE_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


async def contradiction(session: Session, table: str, column: str, unit: str) -> str | None:
    """The mistake, if most of a sample reads as something else. It continues the column's name."""
    sample = await session.connection.fetch(f"""
        SELECT trunc(value::numeric)::bigint
        FROM (SELECT {column} AS value FROM {table} LIMIT 100000) head
        WHERE value BETWEEN 1e7 AND 9e18 LIMIT 1000""")
    readings = {value: reading for [value] in sample if (reading := _reading(value))}
    votes = Counter(readings[value] for [value] in sample if value in readings)
    if not votes or votes[unit] == max(votes.values()):
        return None
    [(likely, _)] = votes.most_common(1)
    value = next(value for value, reading in readings.items() if reading == likely)
    if likely != "date":
        return f'holds values such as {value}. Write unit = "{likely}".'
    if len(str(value)) == 8:
        cure = f"to_date({column}::text, 'YYYYMMDD')"
    else:
        cure = f"to_timestamp({column}::text, '{'YYYYMMDDHH24MISS'[: len(str(value)) + 2]}')"
    return (
        f"holds values such as {value}, which is a date and not a count since 1970. "
        f"Remove `unit`, give a `zone`, and write deadline = '''{cure}'''."
    )


def _reading(value: int) -> str | None:
    for unit, ticks in TICKS_PER_SECOND.items():
        if _LIKELY_SECONDS[0] <= value / ticks <= _LIKELY_SECONDS[1]:
            return unit
    try:
        year = time.strptime(str(value), _DATE_FORMATS[len(str(value))]).tm_year
    except KeyError, ValueError:
        return None
    return "date" if 1900 <= year <= 2200 or str(value).startswith("99991231") else None
