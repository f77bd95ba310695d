"""Definitions that fail as a whole: logged once, and shown to operators until they work again."""

import time

from lapse_runtime.logs import Throttle, log
from lapse_runtime.postgres.pool import Database

FORGOTTEN_AFTER = 15.0  # seconds in which nothing has tried the definition


class BrokenDefinitions:
    def __init__(self, db: Database, reporter: str) -> None:
        self._db = db
        self._reporter = reporter
        self._errors: dict[tuple[str, str], tuple[str, float]] = {}
        self._stored = False
        self._throttle = Throttle(60)

    def report(self, subject: object, part: str, error: str) -> None:
        """`part` says what failed, since a scan that works says nothing about a claim."""
        if self._throttle.allows((str(subject), part)):
            log.error("definition is broken", definition=str(subject), part=part, error=error)
        self._errors[str(subject), part] = error, time.monotonic()

    def clear(self, subject: object, part: str) -> None:
        if self._errors and (key := (str(subject), part)) in self._errors:
            del self._errors[key]
            log.info("definition works again", definition=str(subject), part=part)

    async def store(self) -> None:
        oldest = time.monotonic() - FORGOTTEN_AFTER
        self._errors = {key: found for key, found in self._errors.items() if found[1] > oldest}
        errors = {subject: error for (subject, _), (error, _) in self._errors.items()}
        if errors or self._stored:
            await self._db.execute(
                """
                WITH mended AS (
                    DELETE FROM lapse.trouble WHERE reporter = $1 AND subject <> ALL ($2)
                )
                INSERT INTO lapse.trouble (reporter, subject, error)
                SELECT $1, * FROM unnest($2::text[], $3::text[])
                ON CONFLICT (subject, reporter) DO UPDATE
                SET error = excluded.error, seen_at = now()
                """,
                self._reporter,
                list(errors),
                list(errors.values()),
            )
            self._stored = bool(errors)
