"""What a contender is, and what it is given for one run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar

import asyncpg

from bench.children import Children
from bench.works import Figures, Work


@dataclass(frozen=True)
class Servers:
    database_url: str
    brokers: str

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Servers:
        return cls(environment["LAPSE_DATABASE_URL"], environment["LAPSE_KAFKA_BROKERS"])


@dataclass(frozen=True)
class Run:
    """One contender doing one work once, in a database of its own."""

    work: Work
    rows: int
    starts_at: datetime  # the clock starts here; so does the first deadline, unless overdue
    servers: Servers
    database: str  # unique to the run, so it can name topics too
    database_url: str
    db: asyncpg.Connection
    children: Children
    figures: Figures = field(default_factory=dict)  # whatever is put here is reported


@dataclass(frozen=True, kw_only=True)
class Contender(ABC):
    """One way of doing a work. The hooks are called in the order that they stand in.

    A subclass's own fields are its settings, and are recorded with its results.
    """

    name: str
    label: str  # for tables and charts
    rows: int  # enough for a few seconds of work
    lead: float = 1.5  # a guess at the seconds it takes to load and start; corrected if short

    version: ClassVar[str] = ""

    # Seconds that it must have been running before the clock starts.
    settles_in: ClassVar[float] = 0.2

    # Gives one row while work remains. It is polled during the run, so it must be cheap: look
    # from the end that is worked on last.
    unfinished: ClassVar[str] = (
        "SELECT true FROM coupon WHERE NOT is_used ORDER BY expires_at DESC, id DESC LIMIT 1"
    )

    def fetch(self) -> None:  # noqa: B027
        """Install whatever it needs on this machine, before any run."""

    async def prepare(self, run: Run) -> None:  # noqa: B027
        """Create its tables and set its timers. `coupon` is loaded; a vacuum follows."""

    @abstractmethod
    async def start(self, run: Run) -> None:
        """Spawn its processes, and return when they are ready."""

    async def begin(self, run: Run) -> None:  # noqa: B027
        """The clock has just started: let go of work that no deadline holds back."""

    async def finish(self, run: Run) -> None:  # noqa: B027
        """The clock has stopped and the processes still run: add to `run.figures`."""

    async def count_handled(self, run: Run) -> int:
        """How often an empty handler was called, from each stopped process's `handled N`."""
        output = "\n".join(child.output for child in run.children.running)
        return sum(map(int, re.findall(r"^handled (\d+)$", output, re.MULTILINE)))
