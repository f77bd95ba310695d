"""`[action.*]`: what is done when a deadline comes, and how hard Lapse tries."""

import random
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from lapse_schemas import limits, sql_text
from lapse_schemas.definitions.base import Definition, Label
from lapse_schemas.definitions.endpoints import Headers, Secret, Topic, Url
from lapse_schemas.units import Duration, PositiveDuration, Rate

# These ride out an outage of an hour: 1s, 2s, 4s ... 5m, 5m.
DEFAULT_RETRIES = 20
FIRST_BACKOFF = timedelta(seconds=1)
LONGEST_BACKOFF = timedelta(minutes=5)


class Retried(Definition):
    retries: int | None = Field(None, ge=0, le=1_000_000, strict=True)
    backoff: Duration | None = None
    max_backoff: PositiveDuration | None = None

    def pause_after(self, failures: int) -> timedelta | None:
        """How long to wait after this many failed attempts; None when they are exhausted."""
        if failures > (DEFAULT_RETRIES if self.retries is None else self.retries):
            return None
        if self.backoff is not None and self.max_backoff is None:
            return self.backoff
        doubled = (self.backoff or FIRST_BACKOFF).total_seconds() * 2 ** min(failures - 1, 40)
        capped = min(doubled, (self.max_backoff or LONGEST_BACKOFF).total_seconds())
        # What failed together should not all return together.
        return timedelta(seconds=capped * random.uniform(1, 1.1))


def _bindable(sql: str) -> str:
    sql_text.bind(sql)
    return sql.strip()


class Action(Retried):
    sql: Annotated[str, Field(max_length=limits.SQL_LENGTH), AfterValidator(_bindable)] | None = (
        None
    )
    publish: Topic | None = None
    webhook: Url | None = None
    remote: bool = False
    lease: PositiveDuration | None = None  # how long a remote attempt may go without a heartbeat
    headers: Headers = {}
    secret: Secret | None = None
    timeout: PositiveDuration | None = None
    concurrency: int | None = Field(None, ge=1, le=10_000, strict=True)
    rate: Rate | None = None  # attempts, retries included, across the fleet
    too_late: PositiveDuration | None = None
    enabled: bool = True
    description: Label = ""

    @property
    def kind(self) -> Literal["sql", "publish", "webhook", "remote", "python"]:
        if self.remote:
            return "remote"
        if self.sql:
            return "sql"
        return "publish" if self.publish else "webhook" if self.webhook else "python"

    def contradictions(self) -> Iterator[tuple[str, str]]:
        bodies = [
            field for field in ("sql", "publish", "webhook", "remote") if getattr(self, field)
        ]
        if len(bodies) > 1:
            yield bodies[1], f"cannot go with `{bodies[0]}`. Define two actions."
        for field in ("headers", "secret"):
            if getattr(self, field) and not self.webhook:
                yield field, "needs `webhook`."
        if self.lease and not self.remote:
            yield "lease", "needs `remote = true`."
