"""What the peers share: where they are installed, and how their workers are started."""

import asyncio
import hashlib
import os
import shutil
import subprocess
from abc import abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.children import Command
from bench.contender import Contender, Run

PROGRAMS = Path(__file__).parent / "programs"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lapse" / "bench"


@dataclass(frozen=True, kw_only=True)
class Peer(Contender):
    """Runs copies of one worker program, which finds each setting in `BENCH_<SETTING>`."""

    processes: int = 1

    @abstractmethod
    def command(self, run: Run) -> Command: ...

    async def start(self, run: Run) -> None:
        settings = {f"BENCH_{name.upper()}": str(value) for name, value in asdict(self).items()}
        await asyncio.gather(
            *(
                run.children.spawn(f"{self.name}-{copy}", self.command(run), **settings)
                for copy in range(self.processes)
            )
        )


class Installation:
    """A copy of `source` in the user's cache, built by `steps`, and again when a file changes."""

    def __init__(self, source: Path, *steps: Command) -> None:
        self.files = sorted(path for path in source.iterdir() if path.is_file())
        self.steps = steps
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in self.files)).hexdigest()
        self.path = CACHE / f"{source.name}-{digest[:12]}"

    def ensure(self) -> None:
        finished = self.path / "finished"
        if finished.exists():
            return
        self.path.mkdir(parents=True, exist_ok=True)
        for file in self.files:
            shutil.copy(file, self.path)
        for step in self.steps:
            subprocess.run(step, cwd=self.path, check=True)
        finished.touch()
