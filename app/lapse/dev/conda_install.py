"""Installs conda-forge packages: `python conda_install.py PREFIX SPEC...`.

A process of its own, so that Ctrl-C can end py-rattler's native threads in mid-download.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str]) -> None:
    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"  {len(records)} packages, {megabytes:.0f} MB", flush=True)
    await rattler.install(records, prefix, cache_dir=downloads / "packages")


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:  # py-rattler's exceptions share no base class
        sys.exit(f"  {error}")
    os._exit(0)  # py-rattler's threads can crash an interpreter that is shutting down
