"""Lapse with its Spring Boot starter: a producer, a worker, and an application that claims."""

import asyncio
import subprocess
from dataclasses import dataclass
from urllib.parse import urlsplit

from bench.contender import Run
from bench.ours.contenders import ROOT, Remote
from bench.peers.base import PROGRAMS

STARTER = ROOT / "clients" / "spring"
BUILT = STARTER / "target" / "bench"
CLASS_PATH = f"{BUILT}:{STARTER}/target/classes:{BUILT}/*"


@dataclass(frozen=True, kw_only=True)
class Starter(Remote):
    shares_transactions: bool
    threads: int = 6

    def fetch(self) -> None:
        maven = ["mvn", "--quiet", "--batch-mode", "compile", "dependency:copy-dependencies"]
        without_optional = "-DexcludeGroupIds=tools.jackson,jakarta.persistence"
        subprocess.run(
            [*maven, f"-DoutputDirectory={BUILT}", without_optional], cwd=STARTER, check=True
        )
        source = PROGRAMS / "spring" / "StarterWorker.java"
        subprocess.run(["javac", "-proc:none", "-cp", CLASS_PATH, "-d", BUILT, source], check=True)

    async def start(self, run: Run) -> None:
        url = urlsplit(run.database_url)
        application = run.children.spawn(
            "application",
            ["java", "-cp", CLASS_PATH, "bench.StarterWorker", str(self.shares_transactions)],
            ready="claiming",
            SPRING_DATASOURCE_URL=f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}",
            SPRING_DATASOURCE_USERNAME=url.username or "",
            SPRING_DATASOURCE_PASSWORD=url.password or "",
            SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE=str(self.threads + 3),
            LAPSE_THREADS=str(self.threads),
        )
        await asyncio.gather(super().start(run), application)
