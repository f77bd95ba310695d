"""A private PostgreSQL server."""

import os
import pwd
import secrets
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lapse.dev import tools
from lapse.dev.process import Child, run
from lapse.dev.server import HOST, Server

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "fsync": "on",
    "max_connections": "300",
    "shared_buffers": "512MB",
    "max_wal_size": "4GB",
    "timezone": "UTC",
}


class PostgresServer(Server):
    """PostgreSQL with its files in `directory`. Changes to `settings` apply at the next start."""

    name = "PostgreSQL"
    stop_signal = signal.SIGINT  # "fast" shutdown, which does not wait for clients

    def __init__(
        self, directory: Path, settings: Mapping[str, str] = {}, bin_dir: Path | None = None
    ) -> None:
        super().__init__(directory)
        self.settings = {**_SETTINGS, **settings}
        self.bin_dir = bin_dir or tools.postgres_bin_dir()

    @property
    def url(self) -> str:
        """The superuser's URL, once the server has been started."""
        password = (self.data / "password").read_text()
        return f"postgresql://postgres:{password}@{HOST}:{self.port}/postgres"

    def _spawn(self) -> Child:
        if not self.data.exists():
            self._create_cluster()
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        with _handed_over(self.data) as (data, options):
            command = [self.bin_dir / "postgres", "-D", data / "cluster", "-p", str(self.port)]
            return Child([*map(str, command), *settings], self.log, signal.SIGQUIT, **options)

    def _create_cluster(self) -> None:
        unfinished = self.directory / "data.unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(mode=0o700)
        (unfinished / "password").write_text(secrets.token_hex(16))
        with _handed_over(unfinished) as (data, options):
            command = [
                str(self.bin_dir / "initdb"),
                f"--pgdata={data / 'cluster'}",
                f"--pwfile={data / 'password'}",
                "--username=postgres",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--locale=C",
                "--no-instructions",
            ]
            run("Creating the PostgreSQL cluster", command, self.log, **options)
        unfinished.rename(self.data)

    def _is_ready(self) -> bool:
        # As pg_ctl does: the first line is the server's pid, and the eighth its state.
        try:
            lines = (self.data / "cluster" / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and lines[0] == str(self.pid) and lines[7].strip() == "ready"


@contextmanager
def _handed_over(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The path by which PostgreSQL's programs reach `folder`, and the options to run them with.

    They refuse to run as root, so root runs them as `nobody`. That user may be unable to pass
    through the folders above, such as /root, and gets in through an open descriptor instead.
    """
    # The user's PG* variables and locale are meant for other servers.
    options: dict[str, Any] = {"cwd": "/", "env": {"LC_ALL": "C", "PATH": os.defpath}}
    if os.geteuid() != 0:
        yield folder, options
        return
    nobody = pwd.getpwnam("nobody")
    for path in (folder, folder / "password"):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    descriptor = os.open(folder, os.O_RDONLY)
    options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[], pass_fds=[descriptor])
    try:
        yield Path(f"/proc/self/fd/{descriptor}"), options
    finally:
        os.close(descriptor)
