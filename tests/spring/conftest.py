"""One build of the starter, and one of the trial application, serve all these tests."""

import shlex
import shutil
from pathlib import Path

import pytest

from tests.spring.jvm import blocks, copy, maven

IMPORTS = """
    com.fasterxml.jackson.databind com.standardwebhooks com.standardwebhooks.exceptions java.io
    java.math java.nio.charset java.nio.file java.sql java.time lapse.spring
    org.springframework.beans.factory.annotation org.springframework.http
    org.springframework.jdbc.core.simple org.springframework.stereotype
    org.springframework.transaction.annotation org.springframework.util
    org.springframework.web.bind.annotation org.springframework.web.server
"""


@pytest.fixture(scope="session")
def starter(tmp_path_factory):
    """Installed by the command in the docs."""
    if not shutil.which("mvn"):
        pytest.skip("needs Maven and a JDK")
    clone = tmp_path_factory.mktemp("clone")
    copy("clients", clone / "clients")
    maven(clone, *shlex.split(blocks("spring.md", "sh")[0])[1:])


@pytest.fixture(scope="session")
def trial(starter, tmp_path_factory):
    """The class path of tests/spring/app, built together with the examples in the docs."""
    folder = copy("tests/spring/app", tmp_path_factory.mktemp("trial") / "app")
    pom = Path(folder, "pom.xml")
    [dependency] = blocks("spring.md", "xml")
    pom.write_text(pom.read_text().replace("<dependencies>", f"<dependencies>{dependency}"))
    imports = "".join(f"import {package}.*;\n" for package in IMPORTS.split())
    examples = "".join(blocks("spring.md", "java"))
    Path(folder, "src/main/java/trial/Docs.java").write_text(f"package trial;\n{imports}{examples}")
    maven(folder, "compile", "dependency:copy-dependencies", "-DoutputDirectory=target/lib")
    return f"{folder}/target/classes:{folder}/target/lib/*"
