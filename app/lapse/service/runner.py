"""Claiming, heartbeats and shutdown, for the handlers of one application process."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

import asyncpg
from pydantic import SecretStr

from lapse.service import attempts
from lapse.service.jobs import Jobs
from lapse_runtime.logs import Throttle
from lapse_runtime.loops import Signal, running
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.notifications import Notifications
from lapse_runtime.postgres.pool import Database
from lapse_schemas.errors import LapseError
from lapse_schemas.settings import Settings

CLAIM_EVERY = 5.0  # without a notification, in case the listening connection has died
HEARTBEAT_EVERY = 0.5  # a role with only the functions' grants cannot read an action's `lease`
GATHER = 0.02
CLEAN_UP = 1.0
REPORT_TRIES = 30  # a second apart; after that, the attempt's lease runs out instead

log = logging.getLogger("lapse")


def settings_for(url: str, namespace: str | None) -> Settings:
    """Settings for an address that is whole, so LAPSE_DATABASE_PASSWORD is not meant for it."""
    given: dict[str, Any] = {"namespace": namespace} if namespace else {}
    return Settings(database_url=SecretStr(url), database_password=None, **given)


class Runner:
    def __init__(self, jobs: Jobs) -> None:
        url = os.environ.get("LAPSE_JOBS_DATABASE_URL") or jobs.database_url()
        settings = settings_for(url, jobs.namespace)
        self._jobs = jobs
        self._name = f"{socket.gethostname().split('.')[0][-40:]}-{os.getpid()}"
        self._db = Database(settings, self._name, size=2)
        self._notifications = Notifications(settings, self._name)
        self._drain = settings.drain
        self._attempts: dict[str, asyncio.Task[None]] = {}  # by token
        self._lost: set[str] = set()
        self._is_stopping = False
        self._signals: list[Signal] = []
        self._throttle = Throttle()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if not self._jobs.handlers:
            raise LapseError("There is nothing to run: no action has a handler.")
        async with self._db, self._notifications, running(self._send_heartbeats()):
            loops = [asyncio.create_task(self._serve(action)) for action in self._jobs.handlers]
            log.info("Running %s", ", ".join(self._jobs.handlers))
            try:
                yield
            finally:
                # Not cancelled: the answer to a claim that is under way would be lost.
                self._is_stopping = True
                for signal in self._signals:
                    signal.wake()
                await asyncio.wait(loops)
                await self._stop_attempts()

    async def _serve(self, action: str) -> None:
        handler = self._jobs.handlers[action]
        ours: set[asyncio.Task[None]] = set()
        with self._notifications.of(action) as changed:
            self._signals.append(changed)

            def on_end(task: asyncio.Task[None]) -> None:
                ours.discard(task)
                changed.wake()

            while not self._is_stopping:
                # While most places are taken, those that come free share one claim.
                with suppress(TimeoutError):
                    async with asyncio.timeout(GATHER):
                        while handler.at_once > len(ours) > handler.at_once // 4:
                            await changed.wait()
                claimed = await self._claim(action, handler.at_once - len(ours))
                for row in claimed:
                    task = asyncio.create_task(self._run(action, row))
                    self._attempts[row["token"]] = task
                    ours.add(task)
                    task.add_done_callback(on_end)
                if not claimed:
                    await changed.wait(CLAIM_EVERY)

    async def _claim(self, action: str, most: int) -> list[asyncpg.Record]:
        try:
            return await attempts.claim(self._db, action, most, self._name) if most else []
        except Exception as error:
            self._complain(f"claim {action}", error)
            return []

    async def _run(self, action: str, row: asyncpg.Record) -> None:
        try:
            if (failure := await attempts.run(self._jobs, action, row)) is None:
                return
            for _ in range(REPORT_TRIES):
                try:
                    await attempts.report(self._db, row["token"], failure)
                    return
                except Exception as error:
                    self._complain("record a failure", error)
                    await asyncio.sleep(1)
        finally:
            del self._attempts[row["token"]]
            self._lost.discard(row["token"])

    async def _send_heartbeats(self) -> NoReturn:
        while True:
            earlier = set(self._attempts)
            await asyncio.sleep(HEARTBEAT_EVERY)
            if not (tokens := list(earlier & self._attempts.keys())):
                continue
            try:
                async with self._db.transaction() as session:
                    held = await session.fetchval("SELECT lapse.heartbeat($1)", tokens)
            except Exception as error:
                self._complain("send heartbeats", error)
            else:
                self._cancel_lost(set(tokens).difference(held))

    def _cancel_lost(self, lost: set[str]) -> None:
        """A thread cannot be cancelled. It keeps its place until it ends, and cannot commit.

        An attempt that has just finished is not held either, so each gets time to clean up.
        """
        loop = asyncio.get_running_loop()
        for token in lost & self._attempts.keys() if self._jobs.is_async else ():
            if token not in self._lost:
                self._lost.add(token)
                loop.call_later(CLEAN_UP, self._attempts[token].cancel)

    async def _stop_attempts(self) -> None:
        """Let running attempts end. Those that outlast the drain go back for another process."""
        if self._attempts:
            log.info("Waiting for %d running jobs", len(self._attempts))
            await asyncio.wait(self._attempts.values(), timeout=self._drain.total_seconds())
        if late := self._attempts.copy():
            log.warning("Giving back %d jobs that are still running", len(late))
            for task in late.values():
                task.cancel()
            await asyncio.wait(late.values(), timeout=1)
            with suppress(Exception):  # then their leases run out
                await self._db.execute("SELECT lapse.release($1)", list(late))

    def _complain(self, doing: str, error: Exception) -> None:
        if self._throttle.allows(doing):
            log.warning("Cannot %s: %s", doing, errors.error_text(error))
