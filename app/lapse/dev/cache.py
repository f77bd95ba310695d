"""The cache of downloaded programs."""

import fcntl
import hashlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from lapse.dev.errors import DevError
from lapse.dev.process import run


def cache_directory() -> Path:
    if os.geteuid() == 0:
        # Root runs PostgreSQL as another user, who cannot read programs in root's home.
        return Path("/var/cache/lapse")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lapse"


def cached(name: str, title: str, install: Callable[[Path], None]) -> Path:
    """The cache's folder `name`, filled by `install` once, however many processes ask.

    It is filled in place, since conda packages cannot be moved, and marked complete last.
    """
    folder = cache_directory() / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        _make_readable_folder(folder.parent)
        with (folder.parent / f"{name}.lock").open("w") as lock:
            print(f"Fetching {title} into {folder} (only once) ...", file=sys.stderr, flush=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                _make_readable_folder(folder)
                install(folder)
                complete.touch()
    except OSError as error:
        raise DevError(f"Cannot install {title} in {folder}: {error}") from error
    return folder


def conda_prefix(specs: Sequence[str]) -> Path:
    """A prefix with these conda-forge packages, such as `["postgresql=17"]`; see its `bin`."""
    title = ", ".join(specs)

    def install(prefix: Path) -> None:
        if importlib.util.find_spec("rattler") is None:
            raise DevError(
                f"Cannot fetch {title} without py-rattler. Install Lapse with its `local` extra."
            )
        script = Path(__file__).with_name("conda_install.py")
        command = [sys.executable, "-P", str(script), str(prefix), *specs]
        run(f"Installing {title} from conda-forge", command, log=None, umask=0o022)

    digest = hashlib.sha256(" ".join(sorted(specs)).encode()).hexdigest()
    return cached(f"conda-{digest[:12]}", title, install)


def _make_readable_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
