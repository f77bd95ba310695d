"""What a container engine would do with ops/Dockerfile and compose.yaml, done without one."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from lapse.dev import KafkaServer, PostgresServer, free_port
from tests.ops.kit import ROOT, run
from tests.support.fleet import Process

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


def instructions(verb):
    dockerfile = (ROOT / "ops/Dockerfile").read_text().replace("\\\n", "")
    return re.findall(f"^{verb} (.*)", dockerfile, re.M)


def build_image(directory):
    """Run the build stage on only the files that it copies. Return the folder of its programs."""
    source, target = directory / "src", directory / "lapse"
    source.mkdir()
    allowed = (ROOT / "ops/Dockerfile.dockerignore").read_text().split()
    for copy in instructions("COPY"):
        if not copy.startswith("--from"):
            *names, destination = copy.split()
            for name in names:
                assert f"!{name}" in allowed
                copier = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copier(ROOT / name, source / destination)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    for command in instructions("RUN"):
        local = command.replace("/opt/lapse", str(target))
        run("sh", "-ec", local, cwd=source, env=os.environ | {"PATH": path})
    shutil.rmtree(source)
    return target / "bin"


class Stack:
    """The services of compose.yaml, with loopback ports for host names and folders for volumes."""

    def __init__(self, directory, programs):
        self.directory = directory
        self.programs = programs
        self.passwords = directory / "passwords"
        self.postgres = PostgresServer(
            directory / "postgres",
            dict(flag[2:].split("=") for flag in SERVICES["postgres"]["command"][1:]),
        )
        self.kafka = KafkaServer(directory / "kafka")
        self._local = {
            "/run/lapse": str(self.passwords),
            "/var/lib/kafka/data": "data",
            "postgres:5432": f"127.0.0.1:{self.postgres.port}",
            "(kafka)?:9092": self.kafka.brokers,
            "(kafka)?:9093": f"127.0.0.1:{free_port()}",
        }
        self.kafka.properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): value
            for name, value in self.environment("kafka").items()
        }

    def local(self, text):
        for there, here in self._local.items():
            text = re.sub(there, here, text)
        return text

    def environment(self, service):
        return {name: self.local(text) for name, text in SERVICES[service]["environment"].items()}

    def make_passwords(self):
        self.passwords.mkdir(exist_ok=True)
        run(*(self.local(word).replace("$$", "$") for word in SERVICES["passwords"]["entrypoint"]))
        return {file.name: file.read_text().strip() for file in self.passwords.iterdir()}

    def spawn(self, service, number=0):
        volumes = (volume.split(":") for volume in SERVICES[service]["volumes"])
        mounted = {inside: str(ROOT / outside) for outside, inside, _ in volumes}
        arguments = [mounted.get(word, word) for word in SERVICES[service]["command"]]
        environment = {
            **dict(pair.split("=") for line in instructions("ENV") for pair in line.split()),
            **self.environment(service),
            "PATH": str(self.programs),
            "LAPSE_HTTP_HOST": "127.0.0.1",
            "LAPSE_HTTP_PORT": "0",
        }
        [entrypoint] = map(json.loads, instructions("ENTRYPOINT"))
        log_file = self.directory / f"{service}-{number}.log"
        with log_file.open("w") as log:
            popen = subprocess.Popen(
                [*entrypoint, *arguments],
                env=environment,
                cwd=self.directory,
                stdout=log,
                stderr=log,
            )
        return Process(popen, log_file)

    def is_healthy(self, url):
        [check] = instructions("HEALTHCHECK")
        environment = {"PATH": str(self.programs), "LAPSE_HTTP_PORT": url.rpartition(":")[2]}
        return subprocess.run(json.loads(check.split("CMD")[1]), env=environment).returncode == 0
