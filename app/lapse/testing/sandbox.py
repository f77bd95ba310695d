"""Lapse and a definitions file in a test database, run up to whatever instant the test names."""

import asyncio
from collections.abc import Coroutine
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

from lapse.operations.definitions.apply import Options, apply
from lapse.operations.definitions.stored import Actor
from lapse.service.jobs import Jobs
from lapse.service.runner import settings_for
from lapse.testing import database
from lapse.testing.capture import Capturing, Sent
from lapse.testing.stepping import Stepper
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.claims import Outcome
from lapse_schemas.units import parse_duration
from lapse_worker.handlers.app import App


class Run(NamedTuple):
    """One attempt, as history has it."""

    source: str  # the expiry or schedule, or a timer's action
    key: str
    outcome: Outcome
    attempt: int
    due_at: datetime
    error: str | None


class _Sandbox:
    def __init__(
        self,
        *files: str | PathLike[str],
        database_url: str | None = None,
        jobs: Jobs | None = None,
        app: App | None = None,
        lifespan: bool = True,
        start: datetime | None = None,
    ) -> None:
        """`jobs` runs remote actions and knows its database. `app` has Python actions and hooks.

        Time starts at `start` and stands still, or without one, runs along with the real time.
        """
        if not (url := database_url or (jobs and jobs.database_url())):
            raise TypeError("A sandbox needs database_url= or jobs=.")
        self._settings = settings_for(str(url), jobs.namespace if jobs else None)
        self.webhooks: list[Sent] = []
        self.events: list[Sent] = []
        self._files = {str(file): Path(file).read_bytes() for file in files}
        self._jobs = jobs
        self._app = app or App()
        self._lifespan = lifespan
        self._fixed = start and _zoned(start)
        self._ahead = timedelta(0)
        self._reached = self.now
        if jobs:
            jobs.discover()
            jobs.prepare_for_test()

    @property
    def now(self) -> datetime:
        return self._fixed or datetime.now(UTC) + self._ahead

    async def _install(self) -> None:
        self._settings = await database.install(self._settings)
        async with Database(self._settings) as db:
            await database.set_clock(db, self._reached)
            handlers, quiet = self._app.announced(), lambda _: None
            await apply(db, self._files, Actor("test", "apply"), Options(), handlers, quiet)

    async def _run(self, end: datetime, *, jump: bool = False) -> list[Run]:
        start = _zoned(end) if jump else min(self._reached, _zoned(end))
        self._reached, self._fixed = end, self._fixed and end
        self._ahead = end - datetime.now(UTC)
        node = Node(self._settings, "test")
        node.heartbeat.me.handlers, node.heartbeat.me.has_kafka = list(self._app.handlers), True
        node.heartbeat.me.vetoes = self._app.vetoes()
        effects = Capturing(node, self._app, self.webhooks, self.events)
        async with node.db, self._app.lifespan() if self._lifespan else nullcontext():
            last = await node.db.fetchval("SELECT coalesce(max(id), 0) FROM lapse.run")
            await Stepper(node, effects, [self._jobs] if self._jobs else []).run(start, end)
            rows = await node.db.fetch(
                f"""SELECT {", ".join(Run._fields)} FROM lapse.history
                    WHERE run_id > $1 ORDER BY run_id, due_at, key""",
                last,
            )
        return [Run(*row) for row in rows]


class AsyncSandbox(_Sandbox):
    """For async tests. Handlers run on the test's own event loop."""

    async def __aenter__(self) -> Self:
        await self._install()
        return self

    async def __aexit__(self, *_: object) -> None:
        """It holds no connection between calls."""

    async def run_until(self, instant: datetime) -> list[Run]:
        """Run all that falls due up to and including `instant`, each at its own time."""
        return await self._run(instant)

    async def advance(self, by: str | timedelta) -> list[Run]:
        return await self._run(self.now + parse_duration(by))

    async def jump_to(self, instant: datetime) -> list[Run]:
        """Run what is due at `instant`, as if Lapse had been down until then."""
        return await self._run(instant, jump=True)


class Sandbox(_Sandbox):
    """For plain tests. It has the same methods as AsyncSandbox."""

    def __enter__(self) -> Self:
        # With a loop factory, the runner leaves the thread's own event loop alone.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        try:
            self._wait(self._install())
        except BaseException:
            self._runner.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def run_until(self, instant: datetime) -> list[Run]:
        return self._wait(self._run(instant))

    def advance(self, by: str | timedelta) -> list[Run]:
        return self._wait(self._run(self.now + parse_duration(by)))

    def jump_to(self, instant: datetime) -> list[Run]:
        return self._wait(self._run(instant, jump=True))

    def _wait[Result](self, work: Coroutine[Any, Any, Result]) -> Result:
        return self._runner.run(work)


def _zoned(instant: datetime) -> datetime:
    if not isinstance(instant, datetime) or instant.utcoffset() is None:
        raise ValueError("A sandbox needs a datetime with a time zone, such as datetime.now(UTC).")
    return instant
