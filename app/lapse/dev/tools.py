"""Finds the programs that the servers need, and fetches those that the machine lacks."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from lapse.dev.cache import cached, conda_prefix
from lapse.dev.process import run

KAFKA_VERSION = "4.2.1"
OLDEST_POSTGRES = 15
OLDEST_JAVA = 17

# Kafka's artifact has no logging backend, and without one the broker is silent.
_KAFKA_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>lapse</groupId>
  <artifactId>broker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


def postgres_bin_dir() -> Path:
    """The folder that holds `postgres` and `initdb`."""
    candidates = [shutil.which("postgres")]
    if pg_config := shutil.which("pg_config"):  # Debian keeps the server off the PATH
        candidates.append(shutil.which("postgres", path=_output_of(pg_config, "--bindir").strip()))
    for postgres in filter(None, candidates):
        if _major_version(postgres) >= OLDEST_POSTGRES:
            return Path(postgres).resolve().parent
    return conda_prefix(["postgresql=17"]) / "bin"


def java() -> Path:
    found = shutil.which("java")
    if found and _major_version(found) >= OLDEST_JAVA:
        return Path(found)
    return _conda_java_tools() / "java"


def kafka_libraries() -> Path:
    """The folder of jars that make up the broker."""
    return cached(f"kafka-{KAFKA_VERSION}", f"Apache Kafka {KAFKA_VERSION}", _fetch_kafka) / "libs"


def _fetch_kafka(folder: Path) -> None:
    (folder / "pom.xml").write_text(_KAFKA_POM)
    maven = shutil.which("mvn") or _conda_java_tools() / "mvn"
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
    settings = _output_of(java(), "-XshowSettings:properties", "-version")
    (java_home,) = re.findall(r"java\.home = (.*)", settings)
    path = os.pathsep.join([*os.get_exec_path(), os.defpath])  # mvn is a shell script
    run(
        "Fetching Kafka with Maven",
        [maven, "--batch-mode", goal, "-DincludeScope=runtime", "-DoutputDirectory=libs"],
        folder / "maven.log",
        cwd=folder,
        env={**os.environ, "JAVA_HOME": java_home, "PATH": path},
    )


def _conda_java_tools() -> Path:
    return conda_prefix(["openjdk=21", "maven"]) / "bin"


def _major_version(program: str) -> int:
    """Zero for a program that cannot say, such as Java 8 or the `java` stub of macOS."""
    version = re.search(
        r"^(?:postgres \S+|openjdk|java) (\d+)", _output_of(program, "--version"), re.M
    )
    return int(version[1]) if version else 0


def _output_of(*command: str | Path) -> str:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
