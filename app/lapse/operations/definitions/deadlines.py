"""What an expiry's `deadline` is, a column or an expression, and which fields its type needs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import asyncpg

from lapse.operations.definitions import deadline_functions
from lapse.operations.definitions.trial import trial
from lapse_runtime.postgres.pool import Session
from lapse_schemas import sql_text
from lapse_schemas.definitions.expiry import DeadlineType, Expiry, Expression, KeyColumn

_DEADLINE_TYPES: dict[str, DeadlineType] = {
    "timestamp with time zone": "timestamptz",
    "timestamp without time zone": "timestamp",
    "date": "date",
    "integer": "bigint",
    "bigint": "bigint",
    "double precision": "double precision",
    "numeric": "numeric",
}
NUMBERS = {"bigint", "double precision", "numeric"}
_NEEDS = {
    "zone": ({"timestamp", "date"}, 'has no time zone. Say which it is in: zone = "Asia/Seoul".'),
    "day": ({"date"}, 'is a date. Say when in that day: day = "start" or day = "end".'),
    "unit": (
        NUMBERS,
        'is a number. Say what it counts since 1970: unit = "s", unit = "ms", "us" or "ns".',
    ),
}
_CONVERSIONS = {
    "tstzrange": "upper({})",
    "tsrange": "upper({})",
    "daterange": "upper({})",
    "text": "{}::timestamptz",
    "character varying": "{}::timestamptz",
    "jsonb": "({} ->> 'expires_at')::timestamptz",
}
_ONE_NAME = re.compile(r'[\w$]+|"[^"]*"')
_TYPE_AND_PATH = """
SELECT format_type($1, NULL),
       (SELECT string_agg(quote_ident(name), ', ') FROM unnest(current_schemas(false)) name)
"""


class Deadline(NamedTuple):
    text: str
    stored_as: str
    expression: Expression | None = None

    @property
    def type(self) -> DeadlineType | None:
        return _DEADLINE_TYPES.get(self.stored_as)

    def mistakes(self, expiry: Expiry) -> Iterator[tuple[str, str]]:
        """Each field that does not suit this type, with its message."""
        it = "the expression" if self.expression else self.text
        if not self.type:
            conversion = None if self.expression else _CONVERSIONS.get(self.stored_as)
            example = (
                f", such as {conversion.format(sql_text.quote_name(it))}" if conversion else ""
            )
            types = "timestamptz, timestamp, date, an integer, numeric or double precision"
            cure = f"It must be {types}, or an expression that gives one{example}."
            yield "deadline", f"{it} is {self.stored_as}. {cure}"
            return
        for field, (needing, cure) in _NEEDS.items():
            if self.type in needing and not getattr(expiry, field):
                yield field, f"is required, because {it} {cure}"
            elif self.type not in needing and getattr(expiry, field) and field != "zone":
                yield field, f"does not apply to {it}, which is {self.stored_as}. Remove it."


def is_expression(written: str, columns: dict[str, str]) -> bool:
    is_column = written.lower() in map(str.lower, columns)
    return bool(written) and not is_column and not _ONE_NAME.fullmatch(written)


async def read_expression(
    session: Session, expiry: Expiry, table: str, columns: dict[str, str]
) -> Deadline:
    """`columns` has the table's, each with its type. ValueError says why it is no deadline."""
    text = sql_text.one_line(sql_text.check_clause(expiry.deadline))
    # As in its function, the expression sees the columns and not the table's name.
    query = f"SELECT ({text}) FROM (SELECT * FROM {table}) lapse_row WHERE ({text}) IS NULL"
    [result] = (await session.connection.prepare(query, name="")).get_attributes()
    if changeable := await deadline_functions.changeable_part(session, text):
        raise ValueError(f"must depend on the row alone, but has {changeable}. Use `where`.")
    words = sql_text.words(text)
    arguments = tuple(
        KeyColumn(*each) for each in sorted(columns.items()) if each[0].lower() in words
    )
    if not arguments:
        raise ValueError("must be a column, or an expression over columns.")
    [(stored_as, search_path)] = await session.fetch(_TYPE_AND_PATH, result.type.oid)
    with suppress(asyncpg.PostgresError):
        async with trial(session):
            await session.execute("SET LOCAL search_path = ''")
            await session.connection.prepare(query, name="")
            search_path = None  # it needs none, and setting one would slow every call
    return Deadline(text, stored_as, Expression(arguments, stored_as, search_path))
