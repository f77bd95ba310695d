"""What processes have used, as /proc tells it."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path


def cpu_seconds(root: int) -> float:
    """Of a process and its children, whether these still run or not."""
    ticks = Counter[int]()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            fields = stat.read_text().rpartition(")")[2].split()
            for owner in int(stat.parent.name), int(fields[1]):
                ticks[owner] += sum(map(int, fields[11:15]))
    return ticks[root] / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid: int) -> float:
    [kilobytes] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1024
