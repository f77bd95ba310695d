"""Waiting for a NOTIFY, with one listening connection for all who wait in a process."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lapse_runtime.loops import Signal
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.connecting import connect
from lapse_runtime.postgres.pooler import is_pooled
from lapse_schemas.settings import Settings

PING_EVERY = 5.0
LINGER = 30.0  # the connection is closed once nobody has waited for this long
POLL_EVERY = 0.1  # behind a pooler, which cannot LISTEN

log = logging.getLogger("lapse")  # plain logging, since this also runs in users' applications


class Notifications:
    """Listens on the namespace's channel. A wake-up is only a hint: those who wait must look."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._settings = settings
        self._name = name
        self._signals: dict[Signal, str] = {}
        self._last_wanted = 0.0
        self._listening: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Notifications:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])

    @contextmanager
    def of(self, payload: str) -> Iterator[Signal]:
        """A signal that is woken by each notification with this payload."""
        signal = Signal()
        self._signals[signal] = payload
        if not self._listening or self._listening.done():
            self._listening = asyncio.create_task(self._keep_listening())
        try:
            yield signal
        finally:
            del self._signals[signal]
            self._last_wanted = time.monotonic()

    @property
    def _is_wanted(self) -> bool:
        return bool(self._signals) or time.monotonic() < self._last_wanted + LINGER

    def _wake(self, payload: object = None) -> None:
        for signal, wanted in self._signals.items():
            if payload in (None, wanted):
                signal.wake()

    async def _keep_listening(self) -> None:
        while self._is_wanted:
            try:
                await self._listen()
            except Exception as error:
                log.warning("cannot listen for remote work: %s", errors.error_text(error))
                await asyncio.sleep(PING_EVERY)

    async def _listen(self) -> None:
        connection = await connect(self._settings, self._name, cached_statements=0)
        try:
            if await is_pooled(connection):
                while self._is_wanted:
                    await asyncio.sleep(POLL_EVERY)
                    self._wake()
                return
            await connection.add_listener(
                self._settings.namespace, lambda _, __, ___, payload: self._wake(payload)
            )
            self._wake()  # for what was announced before we listened
            while self._is_wanted:
                await asyncio.sleep(PING_EVERY)
                await connection.execute("SELECT", timeout=PING_EVERY)
        finally:
            connection.terminate()
