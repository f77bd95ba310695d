"""Both private servers in one folder."""

import fcntl
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lapse.dev.errors import DevError, KafkaUnavailable
from lapse.dev.kafka import KafkaServer
from lapse.dev.postgres import PostgresServer
from lapse.dev.server import Server


@dataclass
class Servers:
    postgres: PostgresServer
    kafka: KafkaServer | None = None
    kafka_problem: str | None = None  # why `kafka` is None

    def __iter__(self) -> Iterator[Server]:
        yield self.postgres
        if self.kafka:
            yield self.kafka

    @property
    def environment(self) -> dict[str, str]:
        """The settings that point Lapse at these servers."""
        brokers = {"LAPSE_KAFKA_BROKERS": self.kafka.brokers} if self.kafka else {}
        return {"LAPSE_DATABASE_URL": self.postgres.url, **brokers}


@contextmanager
def private_servers(directory: Path, *, require_kafka: bool = True) -> Iterator[Servers]:
    """Run PostgreSQL and Kafka on the data in `directory`, which is created if need be."""
    with ExitStack() as stack:
        stack.enter_context(_exclusive(directory))
        servers = Servers(PostgresServer(directory / "postgres"))
        try:
            servers.kafka = KafkaServer(directory / "kafka")
        except KafkaUnavailable as error:
            if require_kafka:
                raise
            servers.kafka_problem = str(error)
        with ExitStack() as starting:
            for server in servers:
                stack.callback(server.stop)
                starting.callback(server.kill)
                server.launch()
            for server in servers:
                server.wait_until_ready()
            starting.pop_all()
        yield servers


def serve(directory: Path) -> None:
    """Run the servers until told to stop. `directory/env` exists while they are ready."""
    with _until_signalled(), private_servers(directory) as servers:
        env, unfinished = directory / "env", directory / "env.unfinished"
        lines = [f"{name}={value}\n" for name, value in servers.environment.items()]
        try:
            unfinished.touch(mode=0o600)
            unfinished.write_text("".join(lines))
            unfinished.replace(env)
            print(f"PostgreSQL and Kafka are ready; see {env}. Ctrl-C stops them.", file=sys.stderr)
            while True:
                time.sleep(1)
                for server in servers:
                    server.check_alive()
        finally:
            env.unlink(missing_ok=True)


@contextmanager
def _exclusive(directory: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((directory / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DevError(
                f"Servers are already running in {directory}. Stop them, or choose another folder."
            ) from None
        except OSError as error:
            raise DevError(f"Cannot keep servers in {directory}: {error.strerror}.") from error
        (directory / "env").unlink(missing_ok=True)  # left by a run that was killed
        yield


@contextmanager
def _until_signalled() -> Iterator[None]:
    """Leave the block quietly on SIGINT, SIGTERM or SIGHUP."""
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            previous = signal.signal(number, signal.default_int_handler)
            stack.callback(signal.signal, number, previous)
        yield
