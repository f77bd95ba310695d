"""The first release's code, taken from the repository's history."""

import os
import subprocess
import tarfile
from pathlib import Path

FIRST_RELEASE = "8e51510"
PARTS = ["app", "schemas", "runtime", "producer", "worker"]


def unpack_first_release(directory):
    """Return the environment under which `python -m lapse` is that release."""
    archive = directory / "release.tar"
    command = ["git", "archive", "--output", archive, FIRST_RELEASE, *PARTS]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    with tarfile.open(archive) as tar:
        tar.extractall(directory / "release", filter="data")
    return {"PYTHONPATH": os.pathsep.join(str(directory / "release" / part) for part in PARTS)}
