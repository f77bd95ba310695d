"""Finds the programs that the servers need, and fetches those that the machine lacks."""

import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

from lapse.dev.cache import cache_directory, cached, conda_prefix
from lapse.dev.process import Command, run

KAFKA_VERSION = "4.4.0"
SLF4J_VERSION = "2.0.20"
OLDEST_POSTGRES = 15
OLDEST_JAVA = 17  # that Kafka's broker runs on

# Kafka's artifact has no logging backend, and without one the broker is silent. Its own SLF4J API
# is too old to find this backend.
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
      <artifactId>slf4j-api</artifactId>
      <version>{SLF4J_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>{SLF4J_VERSION}</version>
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
    return maven_libraries(f"kafka-{KAFKA_VERSION}", f"Apache Kafka {KAFKA_VERSION}", _KAFKA_POM)


def maven_libraries(name: str, title: str, pom: str) -> Path:
    """The folder of the jars that a POM depends on."""
    return cached(name, title, lambda folder: _fetch_with_maven(folder, title, pom)) / "libs"


def _fetch_with_maven(folder: Path, title: str, pom: str) -> None:
    (folder / "pom.xml").write_text(pom)
    log = folder / "maven.log"
    runtime = java()
    settings = _output_of(runtime, "-XshowSettings:properties", "-version")
    environment = {
        **os.environ,
        "JAVA_HOME": re.findall(r"java\.home = (.*)", settings)[0],
        "PATH": os.pathsep.join([*os.get_exec_path(), os.defpath]),  # mvn is a shell script
    }
    authorities = ssl.get_default_verify_paths().cafile
    if authorities and runtime.is_relative_to(cache_directory()):
        # A Java that we fetched does not know the machine's authorities, such as a proxy's.
        convert: Command = [
            runtime,
            Path(__file__).with_name("TrustStore.java"),
            authorities,
            "trust.jks",
        ]
        run("Reading the machine's certificates", convert, log, cwd=folder)
        own_options = environment.get("MAVEN_OPTS", "")
        environment["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore=trust.jks {own_options}"
    fetch: Command = [
        shutil.which("mvn") or _conda_java_tools() / "mvn",
        "--batch-mode",
        "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies",
        "-DincludeScope=runtime",
        "-DoutputDirectory=libs",
    ]
    run(f"Fetching {title} with Maven", fetch, log, cwd=folder, env=environment)


def _conda_java_tools() -> Path:
    return conda_prefix(["openjdk=25", "maven"]) / "bin"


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
