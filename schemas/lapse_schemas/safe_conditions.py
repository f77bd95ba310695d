"""The part of a `where` that no row can make fail.

A cast, a division or a function may raise an error on one odd value. In the predicate of an index
it would then fail the application's own write. So only comparisons count as safe, and anything
that is not recognised does not.
"""

import re
from collections.abc import Set

from lapse_schemas import sql_text

_COMPARISONS = {"=", "<>", "!=", "<", "<=", ">", ">=", "@>", "<@", "&&", "?", "?|", "?&"}
_JSONB_PATHS = {"->", "->>", "#>", "#>>"}
_BEFORE_PARENTHESES = {"and", "or", "not", "in", "any", "all", "coalesce", "lower", "upper"}
_HARMLESS = re.compile(
    r"""  (?<='') \s* :: \s* [\w.]+ (\[\])?   # the cast of a literal
        | ((?<=[=<>(,]) | \b(between|and)) \s* - (?=\d)   # a negative number
        | \b i?like \s+ '' (?!\s*escape)""",
    re.VERBOSE,
)
_UNSAFE = re.compile(
    r"::|\b(select|table|i?like|similar|at\s+time|current_\w+|localtime\w*|(session_)?user)\b"
)
# A pattern may end in an escape, and what a time means depends on the session's zone or clock.
_UNSAFE_STRING = re.compile(r"\\|^'\s*(now|today|tomorrow|yesterday)\b", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?")


def safe_part(
    where: str, json_columns: Set[str] = frozenset(), *, zoned: bool = False
) -> str | None:
    """The safe conditions among those that AND joins. If all are safe, it is `where` on one line.

    `json_columns` are those of type json, which unlike jsonb may hold text that cannot be read.
    """
    is_either = len(sql_text.split(where, "or")) > 1
    conditions = [sql_text.one_line(where)] if is_either else sql_text.split(where, "and")
    safe = [each for each in conditions if _is_safe(each, json_columns, zoned)]
    return sql_text.one_line(where) if safe == conditions else " AND ".join(safe) or None


def _is_safe(condition: str, json_columns: Set[str], zoned: bool) -> bool:
    outline = _HARMLESS.sub(" ", sql_text.outline(condition))
    strings = sql_text.strings(condition)
    return (
        set(re.findall(r"[-+*/%^<>=!~@#?|&`]+", outline)) <= _COMPARISONS | _JSONB_PATHS
        and set(re.findall(r"([\w$]+)\s*\(", outline)) <= _BEFORE_PARENTHESES
        and not _UNSAFE.search(outline)
        and not any(map(_UNSAFE_STRING.search, strings))
        and not (zoned and any(map(_DATE.search, strings)))
        and sql_text.words(condition).isdisjoint(json_columns)
    )
