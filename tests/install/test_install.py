"""Lapse as users get it: installed, far from the checkout."""

import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests import test_main_job as main_job

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "lapse": "app",
    "lapse_producer": "producer",
    "lapse_runtime": "runtime",
    "lapse_schemas": "schemas",
    "lapse_worker": "worker",
}


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that is checked too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture
def git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def test_the_wheel_holds_every_file_of_the_packages_and_no_bare_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {name.split("/")[0] for name in held} == set(PACKAGES)
    assert held == {
        file.relative_to(ROOT / folder).as_posix()
        for package, folder in PACKAGES.items()
        for file in (ROOT / folder / package).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert {".sql", ".toml", ".html", ".css", ".js"} <= {Path(name).suffix for name in held}


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = [*project["dependencies"], *project["optional-dependencies"]["registry"]]
    bounds = (re.match(r"([\w-]+).*?>=([\d.]+)", each) for each in required)
    return [f"{bound[1]}=={bound[2]}" for bound in bounds if bound]


@pytest.fixture(params=["wheel", "git_url", "lowest versions", "latest versions"])
def installed(request, tmp_path, monkeypatch):
    """Makes fleets run the `lapse` of a new virtual environment."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs = tmp_path / "venv" / "bin"
    unpinned = {"lowest versions": lowest_versions(), "latest versions": []}
    versions = unpinned.get(request.param, ["-c", ROOT / "constraints.txt"])
    run(sys.executable, "-m", "venv", programs.parent)
    requirement = request.getfixturevalue("git_url" if request.param == "git_url" else "wheel")
    run(programs / "pip", "install", *versions, requirement, cwd=tmp_path)
    found_at = run(programs / "python", "-c", "import lapse; print(lapse.__file__)", cwd=tmp_path)
    assert Path(found_at.strip()).is_relative_to(programs.parent)
    monkeypatch.setattr("tests.support.fleet.LAPSE", [programs / "lapse"])


async def test_a_fresh_installation_runs_the_main_job(installed, kafka_fleet):
    # The installed copy must make the schema from its own SQL.
    await kafka_fleet.sql.execute(f"DROP SCHEMA {kafka_fleet.namespace} CASCADE")
    await main_job.test_two_producers_and_three_workers_lose_double_and_hasten_nothing(kafka_fleet)
