"""A private Apache Kafka server: one KRaft node that is both broker and controller."""

import shutil
import signal
import uuid
from collections.abc import Mapping
from pathlib import Path

from lapse.dev import tools
from lapse.dev.errors import DevError, KafkaUnavailable
from lapse.dev.process import Child, run
from lapse.dev.server import HOST, Server, free_port

_JAVA_OPTIONS = [
    "-Xms256m",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # starts sooner, and leaves the cores to the clients
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS",
]

_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "log.dirs": "data",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    "log.cleaner.dedupe.buffer.size": str(8 * 2**20),
}


class KafkaServer(Server):
    """Kafka with its files in `directory`. Changes to `properties` apply at the next start.

    `listeners` adds to the plain one, by security protocol and port: `{"SASL_SSL": free_port()}`.
    """

    name = "Kafka"
    stop_signal = signal.SIGTERM

    def __init__(
        self,
        directory: Path,
        properties: Mapping[str, str] = {},
        listeners: Mapping[str, int] = {},
    ) -> None:
        super().__init__(directory)
        try:
            self._java = [tools.java(), *_JAVA_OPTIONS, "-cp", tools.kafka_libraries() / "*"]
        except DevError as error:
            raise KafkaUnavailable(f"Kafka could not be fetched. {error}") from error
        self.cluster_id = f"{uuid.uuid4().hex[:21]}A"  # 16 bytes in base64
        ports = {"PLAINTEXT": self.port, **listeners}
        advertised = ",".join(f"{protocol}://{HOST}:{port}" for protocol, port in ports.items())
        protocols = ",".join(f"{protocol}:{protocol}" for protocol in ports)
        controller = f"{HOST}:{free_port()}"
        self.properties = {
            **_PROPERTIES,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{advertised},CONTROLLER://{controller}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
            **properties,
        }

    @property
    def brokers(self) -> str:
        return f"{HOST}:{self.port}"

    def _spawn(self) -> Child:
        self._write_properties("server.properties", self.properties)
        if not self.data.exists():
            self._format_storage()
        command = [*self._java, "kafka.Kafka", "server.properties"]
        return Child(list(map(str, command)), self.log, cwd=self.directory)

    def _format_storage(self) -> None:
        unfinished = self.directory / "data.unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        self._write_properties("format.properties", self.properties | {"log.dirs": unfinished.name})
        command = [*self._java, "kafka.tools.StorageTool", "format", "--config=format.properties"]
        command.append(f"--cluster-id={self.cluster_id}")
        run("Formatting Kafka's storage", list(map(str, command)), self.log, cwd=self.directory)
        unfinished.rename(self.data)

    def _write_properties(self, name: str, properties: Mapping[str, str]) -> None:
        file = self.directory / name
        file.touch(mode=0o600)  # may hold passwords
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))

    def _is_ready(self) -> bool:
        return "Kafka Server started" in self._launched.output()
