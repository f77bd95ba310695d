"""Building and running the Java programs."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from tests.support.fleet import Process
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
OLDEST_BOOT = "3.5.16"
# These JVMs live for seconds, so the optimising compiler would only slow them.
SMALL = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx400m", "-Dfile.encoding=UTF-8"]
JAVA = ["java", *SMALL]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def copy(source, destination):
    return shutil.copytree(ROOT / source, destination, ignore=shutil.ignore_patterns("target"))


def maven(folder, *arguments):
    environment = os.environ | {"MAVEN_OPTS": " ".join([*SMALL, os.getenv("MAVEN_OPTS", "")])}
    command = ["mvn", "--quiet", "--batch-mode", *arguments]
    built = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr


def jdbc_url(database_url):
    url = urlsplit(database_url)
    login = f"user={url.username}&password={url.password or ''}"
    return f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}?{login}"


class Application(Process):
    @classmethod
    def spawn(cls, fleet, *arguments, database_url=None, **environment):
        """It is killed, and its log is shown, along with the fleet's processes."""
        environment |= {
            "SPRING_DATASOURCE_URL": jdbc_url(
                database_url or fleet.environment["LAPSE_DATABASE_URL"]
            ),
            "SERVER_ADDRESS": "127.0.0.1",
            "SERVER_PORT": "0",
        }
        log_file = fleet.directory / f"java-{len(fleet.processes)}.log"
        with log_file.open("w") as log:
            popen = subprocess.Popen(
                [*JAVA, *arguments],
                env=fleet.environment | environment,
                cwd=fleet.directory,
                stdout=log,
                stderr=log,
            )
        fleet.processes.append(cls(popen, log_file))
        return fleet.processes[-1]

    async def says(self, pattern):
        def said():
            is_alive = self.popen.poll() is None
            found = re.search(pattern, self.log())
            assert found or is_alive, self.log()
            return found

        return await until(said, patience=150)

    async def url(self):
        started = await self.says(r"Tomcat started on port (\d+)")
        return f"http://127.0.0.1:{started[1]}"

    async def post(self, path, **options):
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
            return await client.post(await self.url() + path, **options)
