"""The hardware and versions that results are recorded with."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from bench.measure import connect

SERVER_SETTINGS = (
    "server_version",
    "shared_buffers",
    "max_wal_size",
    "fsync",
    "synchronous_commit",
)
VERSION_OF = {"node": "node --version", "java": "java --version", "go": "go version"}


async def describe_machine(database_url: str) -> dict[str, str]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    async with connect(database_url) as db:
        server = {f"postgres_{name}": await db.fetchval(f"SHOW {name}") for name in SERVER_SETTINGS}
    return {
        "processor": _processor(),
        "cores": str(os.cpu_count()),
        "memory": f"{memory / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{program: _version(program) for program in VERSION_OF if shutil.which(program)},
        **server,
    }


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return model[1] if model else platform.processor()


def _version(program: str) -> str:
    return subprocess.getoutput(VERSION_OF[program]).splitlines()[0]
