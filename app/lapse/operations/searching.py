"""Names and words as people type them into a filter."""

import unicodedata
from typing import NamedTuple

from lapse_runtime.postgres.pool import Database

MOST_WORDS = 20
_ORIGINS = {"expiry": "expiry", "schedule": "schedule", "action": "timer"}


class Source(NamedTuple):
    """What firings belong to, as history and failures have it. None stands for any."""

    origin: str | None = None
    name: str | None = None

    @classmethod
    def parse(cls, written: str | None) -> Source:
        """`notify` may be of any kind. `action.notify` is that action's timers, and no more."""
        name = (written or "").strip()
        kind, _, rest = name.partition(".")
        return cls(_ORIGINS[kind], rest) if rest and kind in _ORIGINS else cls(None, name or None)

    def __str__(self) -> str:
        kind = self.origin and self.origin.replace("timer", "action")
        return ".".join(filter(None, [kind, self.name]))


def spellings(text: str) -> list[str]:
    """As typed, and then in both Unicode forms: macOS often splits Korean into its letters."""
    composed, split = unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)
    return list(dict.fromkeys([text, composed, split]))


async def as_stored(db: Database, name: str) -> str:
    """A name, with or without its kind, in the Unicode form in which it is defined."""
    forms = spellings(name.strip())
    if len(forms) > 1:
        query = """
            SELECT EXISTS (SELECT FROM lapse.definition WHERE name = $1)
                OR EXISTS (SELECT FROM lapse.handler WHERE name = $1)"""
        for form in forms:
            if await db.fetchval(query, Source.parse(form).name):
                return form
    return forms[0]


def words(search: str | None) -> tuple[list[str], list[str]]:
    """The two arguments of `has_words`."""
    typed = (search or "").split()[:MOST_WORDS]
    composed = [unicodedata.normalize("NFC", word) for word in typed]
    return composed, [unicodedata.normalize("NFD", word) for word in typed]


def has_words(text: str, composed: str, split: str) -> str:
    """SQL for whether `text` holds every word, in any order, case and Unicode form."""
    lower = f'lower(({text}) COLLATE "default")'
    return f"""NOT EXISTS (
        SELECT FROM unnest({composed}::text[], {split}::text[]) AS word (composed, split)
        WHERE strpos({lower}, lower(composed)) = 0 AND strpos({lower}, lower(split)) = 0)"""
