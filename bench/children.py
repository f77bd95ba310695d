"""The processes that a contender starts. None outlives its run."""

import asyncio
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

START_SECONDS = 60
STOP_SECONDS = 20


class RunFailed(Exception):
    """A run cannot be counted: its work was wrong or unfinished, or a process died."""


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise self.failure(f"exited with status {self.process.returncode}")

    def failure(self, what: str) -> RunFailed:
        return RunFailed(f"{self.name} {what}. Its last output:\n{self.output[-3000:]}")


class Children:
    """Starts processes with a shared environment, and keeps their output in `logs`."""

    def __init__(self, logs: Path, environment: Mapping[str, str]) -> None:
        self.logs = logs
        self.environment = {**os.environ, **environment}
        self.running: list[Child] = []

    async def call(self, name: str, command: Command, **environment: str) -> Child:
        """Run a command to its end."""
        child = self._launch(name, command, environment)
        try:
            async with asyncio.timeout(START_SECONDS):  # Popen's own would round up to 50 ms
                if await asyncio.to_thread(child.process.wait):
                    raise child.failure("failed")
        finally:
            child.process.kill()
        return child

    async def spawn(
        self, name: str, command: Command, *, ready: str = "ready", **environment: str
    ) -> Child:
        """Start a process that lives until `stop`, and wait for it to print `ready`."""
        child = self._launch(name, command, environment)
        self.running.append(child)
        try:
            async with asyncio.timeout(START_SECONDS):
                while ready not in child.output:
                    child.check_alive()
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise child.failure(f"never printed {ready!r}") from None
        return child

    def check_alive(self) -> None:
        for child in self.running:
            child.check_alive()

    def stop(self) -> None:
        for child in self.running:
            child.process.terminate()
        for child in self.running:
            try:
                child.process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.process.kill()
                child.process.wait()

    def _launch(self, name: str, command: Command, environment: Mapping[str, str]) -> Child:
        log = self.logs / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env={**self.environment, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        return Child(name, process, log)
