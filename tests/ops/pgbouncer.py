"""A private PgBouncer: the machine's, or the newer one of Debian 13."""

import os
import signal
import sysconfig
from urllib.parse import urlsplit

from lapse.dev.cache import cached
from lapse.dev.process import Child
from lapse.dev.server import HOST, Server
from tests.ops.kit import program, run


def installed():
    return [program("pgbouncer")]


def of_debian_13():
    """Unpacked and not installed, beside the C library that it needs. The rest is the machine's."""
    folder = cached("pgbouncer-trixie", "Debian 13's PgBouncer", _unpack)
    libraries = folder / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    [loader] = libraries.glob("ld-linux*")
    return [loader, "--library-path", libraries, folder / "usr/sbin/pgbouncer"]


def _unpack(folder):
    mirror = run(
        "apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", "Release: bookworm"
    ).split()[0]
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror} trixie main\n")
    (folder / "lists/partial").mkdir(parents=True)
    apt = [
        "apt-get",
        f"-oDir::Etc::SourceList={folder}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={folder}/lists",
        f"-oDir::Cache={folder}",
    ]
    run(*apt, "update")
    run(*apt, "download", "pgbouncer/trixie", "libc6/trixie", cwd=folder)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "--extract", package, folder)


class PgBouncer(Server):
    """In transaction mode, with so few server connections that clients must share them."""

    name = "PgBouncer"
    stop_signal = signal.SIGKILL

    def __init__(self, directory, command, database_url, pool_size=6):
        super().__init__(directory)
        self._command = command
        self._pool_size = pool_size
        self._server = urlsplit(database_url)

    def _spawn(self):
        server = self._server
        (self.directory / "users.txt").write_text(f'"{server.username}" "{server.password}"\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.hostname} port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users.txt\n"
            "pool_mode = transaction\nserver_round_robin = 1\n"
            f"default_pool_size = {self._pool_size}\n"
        )
        as_user = ["--user=nobody"] if os.geteuid() == 0 else []
        command = [*self._command, *as_user, "pgbouncer.ini"]
        return Child(command, self.log, cwd=self.directory)

    def _is_ready(self):
        return "process up" in self._launched.output()
