"""Definitions that are broken or slow: logged once, and shown to operators until that is over."""

import time
from typing import Literal

from lapse_runtime.logs import Throttle, log
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import fleet

FORGOTTEN_AFTER = 15.0  # seconds in which nothing has tried the definition


class DefinitionReports:
    """One instance's reports of the definitions that are in one state."""

    def __init__(self, db: Database, reporter: str, state: Literal["broken", "slow"]) -> None:
        self._db = db
        self._reporter = reporter
        self._state = state
        self._errors: dict[tuple[str, str], tuple[str, float]] = {}
        self._stored = False
        self._throttle = Throttle(60)

    def report(self, subject: object, part: str, error: str) -> None:
        """`part` says what failed, since a scan that works says nothing about a claim."""
        if self._throttle.allows((str(subject), part)):
            write = log.error if self._state == "broken" else log.warning
            write(f"definition is {self._state}", definition=str(subject), part=part, error=error)
        self._errors[str(subject), part] = error, time.monotonic()

    def clear(self, subject: object, part: str) -> None:
        if self._errors and (key := (str(subject), part)) in self._errors:
            del self._errors[key]
            if self._state == "broken":
                log.info("definition works again", definition=str(subject), part=part)

    async def store(self) -> None:
        oldest = time.monotonic() - FORGOTTEN_AFTER
        self._errors = {key: found for key, found in self._errors.items() if found[1] > oldest}
        errors = {subject: error for (subject, _), (error, _) in self._errors.items()}
        if errors or self._stored:
            async with self._db.session() as session:
                await fleet.report(session, self._reporter, self._state, errors)
            self._stored = bool(errors)
