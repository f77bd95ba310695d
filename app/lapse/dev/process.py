"""Child processes that never outlive this one."""

import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lapse.dev.errors import DevError

Command = Sequence[str | Path]


class Child:
    """A process tethered to this one, and out of reach of the terminal's Ctrl-C.

    Its process group is led by a shell that waits on a pipe from us. When the pipe closes, as it
    does even if we are killed, the shell sends `abort` to the whole group.
    """

    def __init__(
        self,
        command: Command,
        log: Path | None,
        abort: signal.Signals = signal.SIGKILL,
        **options: Any,
    ) -> None:
        self._log = log
        self._abort = abort
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", f"trap '' QUIT; read _; kill -s {abort.name[3:]} 0"],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        try:
            with log.open("ab") if log else open(2, "wb", closefd=False) as output:
                self._log_start = output.tell() if log else 0
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._tether.pid,
                    **options,
                )
        except OSError as error:
            self._tether.communicate()
            raise DevError(f"Cannot run {command[0]}: {error}") from error

    def output(self) -> str:
        """What this process has written to its log."""
        if self._log is None:
            return ""
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def failure(self, what: str) -> DevError:
        if self._log is None:
            return DevError(f"{what}.")
        # Java's stack frames would crowd out the cause.
        lines = [line for line in self.output().splitlines() if not line.startswith("\t")]
        return DevError("\n  ".join([f"{what}. The end of {self._log}:", *lines[-12:]]))

    def stop(self, request: signal.Signals, patience: float = 30) -> None:
        """Ask the process to end, and abort it if it does not."""
        try:
            self.process.send_signal(request)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
        finally:
            self.abort()

    def abort(self) -> None:
        self._tether.communicate()
        # A process misses SIGQUIT while it is frozen, or still setting up its handlers.
        while self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
            self.process.send_signal(self._abort)


def run(what: str, command: Command, log: Path | None, **options: Any) -> None:
    """Run a command to its end. Without a log, its output goes to our standard error."""
    child = Child(command, log, **options)
    try:
        if child.process.wait() != 0:
            raise child.failure(f"{what} failed")
    finally:
        child.abort()
