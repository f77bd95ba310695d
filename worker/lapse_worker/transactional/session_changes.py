"""Which of users' statements may change the session that their neighbours share.

The session is always reset before Lapse's own statements. Between two firings that would cost a
round trip, so there it is done only after SQL that may need it. This reads SQL and function bodies
generously: a false alarm costs only that round trip.
"""

import re
from dataclasses import dataclass, field
from enum import IntFlag
from functools import lru_cache, reduce
from operator import or_

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import users_functions
from lapse_schemas import sql_text


class Change(IntFlag):
    NONE = 0
    RESETTABLE = 1  # settings, the role, temporary tables, cursors, session locks, LISTEN
    LASTING = 2  # what only the transaction's end undoes, such as SET CONSTRAINTS
    PREPARED = 4  # the prepared statements, which the driver keeps a list of
    ENDING = 8  # COMMIT or ROLLBACK, which a handler is refused


_PATTERNS = {
    Change.RESETTABLE: r"""
        \b(set_config|pg_(try_)?advisory_lock(_shared)?|reset|listen|cursor|(pg_)?temp(orary)?)\b
        | \bset\s+(local|session|role|time\s+zone|search_path)\b
        | (^|;) ((?!\bupdate\b)[^;])*? \bset\b""",
    Change.LASTING: r"\bset\s+(constraints|transaction)\b | transaction_read_only",
    Change.PREPARED: r"\b(prepare|deallocate|discard)\b",
}
_COMPILED = {change: re.compile(text, re.VERBOSE) for change, text in _PATTERNS.items()}
_LINE_COMMENT = re.compile(r"--[^\n]*")


def written_in(sql: str) -> Change:
    """What the text itself may change, apart from the functions that it calls."""
    text = sql.lower()
    readings = {text, _LINE_COMMENT.sub(" ", text)}  # a comment may hold the word "update"
    found = (change for change, pattern in _COMPILED.items() if any(map(pattern.search, readings)))
    return Change(sum(found))


def _words(sql: str) -> set[str]:
    return set(re.findall(r"[\w$]+", sql.lower()))


@dataclass(eq=False)
class Functions:
    """The database's own functions that may change a session."""

    fingerprint: str = ""
    changing: dict[str, Change] = field(default_factory=dict)  # by the last word of the name
    implicit: Change = Change.NONE  # of triggers, views and defaults, which any statement may run
    has_deferred_triggers: bool = False

    def called_by(self, words: set[str]) -> Change:
        return reduce(
            or_, map(self.changing.__getitem__, words & self.changing.keys()), Change.NONE
        )


class FunctionCache:
    def __init__(self) -> None:
        self.current = Functions()

    async def refresh(self, session: Session, fingerprint: str) -> None:
        """Read the functions again, unless they are as they were."""
        if fingerprint == self.current.fingerprint:
            return
        found, functions = Functions(fingerprint), await users_functions.read(session)
        names = [re.split(r"[^\w$]", each.name)[-1] for each in functions]
        bodies = [(written_in(each.body), _words(each.body)) for each in functions]
        settled = None
        while settled != found.changing:  # a function changes what those that it calls change
            settled = dict(found.changing)
            for name, (own, words) in zip(names, bodies, strict=True):
                if change := own | found.called_by(words | {name}):
                    found.changing[name] = change
        implicit = {name for name, each in zip(names, functions, strict=True) if each.is_implicit}
        found.implicit = found.called_by(implicit)
        found.has_deferred_triggers = any(each.is_deferred for each in functions)
        self.current = found


@lru_cache(maxsize=1024)
def changes_of(sql: str, functions: Functions) -> Change:
    if sql_text.ends_transaction(sql):
        return Change.ENDING
    change = written_in(sql) | functions.implicit
    if functions.changing:
        change |= functions.called_by(_words(sql))
    # A deferred trigger runs at the end, and must still see the settings of its own firing.
    return change | Change.LASTING if change and functions.has_deferred_triggers else change
