"""Real Lapse processes on a database of their own, driven as a user would drive them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import asyncpg
import httpx
from prometheus_client.parser import text_string_to_metric_families

from lapse.operations.definitions import apply as applying
from lapse.operations.definitions.stored import Actor
from lapse_runtime import kafka
from lapse_runtime.postgres.migrate import migrate
from lapse_runtime.postgres.pool import Database
from lapse_schemas.settings import Settings
from tests.support.waiting import until

LAPSE = [sys.executable, "-m", "lapse"]
TESTER = Actor("tester", "cli")


@dataclass
class Process:
    popen: subprocess.Popen
    log_file: Path

    def log(self):
        return self.log_file.read_text()

    def events(self, name):
        lines = self.log().splitlines(keepends=True)
        events = (json.loads(line) for line in lines if line[0] == "{" and line[-1] == "\n")
        return [event for event in events if event["event"] == name]

    async def url(self):
        def listening():
            assert self.popen.poll() is None, self.log()
            return self.events("listening")

        return (await until(listening))[0]["url"]

    async def get(self, path):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as client:
            return await client.get(await self.url() + path)

    async def is_ready(self):
        return (await self.get("/readyz")).status_code == 200

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    async def stop(self, number=signal.SIGTERM):
        """Return its exit code."""
        self.popen.send_signal(number)
        return await asyncio.to_thread(self.popen.wait, 60)


class Fleet:
    """`sql` is a pool on the user's side, and `db` is Lapse's own, for calling operations."""

    def __init__(self, directory, database_url, namespace="lapse", brokers=None):
        self.directory = directory
        self.namespace = namespace
        self.processes = []
        self.settings = Settings(
            database_url=database_url,
            namespace=namespace,
            kafka_brokers=brokers,
            kafka_partitions=6,
        )
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("LAPSE_")},
            "LAPSE_DATABASE_URL": database_url,
            "LAPSE_NAMESPACE": namespace,
            "LAPSE_KAFKA_BROKERS": brokers or "",
            "LAPSE_KAFKA_PARTITIONS": "6",
            "LAPSE_HTTP_PORT": "0",
        }

    async def __aenter__(self):
        url = self.environment["LAPSE_DATABASE_URL"]
        self.sql = await asyncpg.create_pool(url, min_size=0, max_size=5)
        self.db = await Database(self.settings).__aenter__()
        return self

    async def __aexit__(self, *_):
        for process in self.processes:
            process.popen.kill()
            process.popen.wait()
            print(f"--- {process.log_file.name}\n{process.log()[-6000:]}")
        self.sql.terminate()
        await self.db.__aexit__()

    async def migrate(self):
        await migrate(self.db)
        if self.settings.kafka_brokers:
            await kafka.ensure_topics(self.settings)

    def use_app(self, source):
        """Write a module that defines `app`, for the processes started from now on."""
        (self.directory / "handlers.py").write_text(textwrap.dedent(source))
        self.environment["LAPSE_APP"] = "handlers:app"

    async def apply(self, toml, **options):
        """`lapse apply`, in this process. Python actions need a worker to have started."""
        content = textwrap.dedent(toml).encode()
        return await applying.apply(
            self.db, content, TESTER, applying.Options(**options), {}, print
        )

    async def cli(self, *arguments, expect=0, **environment):
        result = await asyncio.to_thread(
            subprocess.run,
            [*LAPSE, *map(str, arguments)],
            env=self.environment | environment,
            cwd=self.directory,
            capture_output=True,
            text=True,
        )
        assert result.returncode == expect, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def spawn(self, role, **environment):
        log_file = self.directory / f"{role}-{len(self.processes)}.log"
        with log_file.open("w") as log:
            popen = subprocess.Popen(
                [*LAPSE, role],
                env=self.environment | environment,
                cwd=self.directory,
                stdout=log,
                stderr=log,
            )
        self.processes.append(Process(popen, log_file))
        return self.processes[-1]

    async def start(self, *roles, **environment):
        """Start a process for each role, and return them when all are ready."""
        started = [self.spawn(role, **environment) for role in roles]
        for process in started:
            await until(process.is_ready)
        return started

    async def until(self, query, expected=..., *arguments):
        """Wait for a query's one value."""
        return await until(lambda: self.sql.fetchval(query, *arguments), expected)
