"""The demo's Lapse processes, started as a user would start them."""

import asyncio
import os
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from lapse.dev import DevError
from lapse.dev.process import Child
from lapse_runtime.postgres.pool import Database

START_TIMEOUT = 90


@dataclass
class Member:
    role: str
    name: str
    child: Child
    joined: bool = False
    killed: bool = False
    partitions: int = 0
    done: int = 0

    @property
    def acts(self) -> bool:
        return self.role in {"worker", "standalone"}

    @property
    def is_ready(self) -> bool:
        return self.joined and (self.role != "worker" or self.partitions > 0)


class Fleet:
    def __init__(self, db: Database, logs: Path) -> None:
        self.members: list[Member] = []
        self._db = db
        self._logs = logs

    def __enter__(self) -> Fleet:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self.members:
            if not member.killed:
                self.kill(member)

    def start(self, role: str, **settings: str) -> Member:
        number = 1 + sum(member.role == role for member in self.members)
        log = self._logs / f"{role}-{number}.log"
        command = [sys.executable, "-m", "lapse", role]
        child = Child(command, log, cwd=self._logs, env=os.environ | settings)
        self.members.append(Member(role, f"{role} {number}", child))
        return self.members[-1]

    def kill(self, member: Member) -> None:
        member.killed = True
        member.child.abort()

    async def wait_until_ready(self) -> None:
        try:
            async with asyncio.timeout(START_TIMEOUT):
                while not all(member.is_ready for member in self.members):
                    await asyncio.sleep(0.2)
                    await self.refresh()
        except TimeoutError:
            late = ", ".join(member.name for member in self.members if not member.is_ready)
            raise DevError(f"Not ready after {START_TIMEOUT} s: {late}.") from None

    async def refresh(self) -> None:
        """Learn how each is doing from Lapse's own tables."""
        instances = await self._db.fetch("SELECT name, partitions FROM lapse.instance")
        partitions = {_pid(name): len(held) for name, held in instances}
        runs = await self._db.fetch(
            "SELECT worker, sum(size) FROM lapse.run WHERE outcome = 'done' GROUP BY worker"
        )
        done = Counter({_pid(name): size for name, size in runs})
        for member in self.members:
            process = member.child.process
            if process.poll() is not None and not member.killed:
                raise member.child.failure(f"The {member.role} has exited")
            member.joined = process.pid in partitions
            member.partitions = partitions.get(process.pid, 0)
            member.done = done[process.pid]


def _pid(instance: str) -> int:
    """Instances call themselves role-host-pid-suffix."""
    return int(instance.split("-")[-2])
