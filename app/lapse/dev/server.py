"""The life cycle that both private servers share."""

import random
import signal
import socket
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

from lapse.dev.errors import DevError
from lapse.dev.process import Child

HOST = "127.0.0.1"
START_TIMEOUT = 120


def free_port() -> int:
    """A free loopback port below the ephemeral range, so no client takes it during a restart."""
    for _ in range(100):
        port = random.SystemRandom().randrange(10_000, 32_768)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port
    raise DevError(f"Found no free port on {HOST}.")


class Server(ABC):
    """A server that can be stopped or crashed, and started again on the same port and data."""

    name: ClassVar[str]
    stop_signal: ClassVar[signal.Signals]

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        self.port = free_port()
        self._child: Child | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._launched.process.pid

    def start(self) -> None:
        """Return once the server accepts clients."""
        try:
            self.launch()
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def launch(self) -> None:
        """Begin to start, unless already running."""
        if self._child is None or self._child.process.poll() is not None:
            self.kill()
            self.directory.mkdir(parents=True, exist_ok=True)
            self._child = self._spawn()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not self._is_ready():
            self.check_alive()
            if time.monotonic() > deadline:
                raise self._launched.failure(f"{self.name} did not start in {START_TIMEOUT} s")
            time.sleep(0.05)

    def check_alive(self) -> None:
        if self._launched.process.poll() is not None:
            raise self._launched.failure(f"{self.name} has exited")

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._child:
            self._child.stop(self.stop_signal)
            self._child = None

    def kill(self) -> None:
        """Crash: the next start has to recover."""
        if self._child:
            self._child.abort()
            self._child = None

    @property
    def _launched(self) -> Child:
        if self._child is None:
            raise DevError(f"{self.name} is not running.")
        return self._child

    @abstractmethod
    def _spawn(self) -> Child: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...
