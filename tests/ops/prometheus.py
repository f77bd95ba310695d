"""A private Prometheus with the project's configuration, and given targets instead of DNS."""

import signal

import httpx
import yaml

from lapse.dev.process import Child
from lapse.dev.server import HOST, Server
from tests.ops.kit import ROOT, program

CONFIGURATION = ROOT / "ops/prometheus/prometheus.yml"


class Prometheus(Server):
    name = "Prometheus"
    stop_signal = signal.SIGKILL

    def __init__(self, directory, urls):
        super().__init__(directory)
        self._targets = [url.removeprefix("http://") for url in urls]

    async def query(self, expression):
        """The values that are numbers."""
        async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
            url = f"http://{HOST}:{self.port}/api/v1/query"
            answer = (await client.get(url, params={"query": expression})).json()
        assert answer["status"] == "success", (expression, answer)
        values = (series["value"][1] for series in answer["data"]["result"])
        return [float(value) for value in values if value != "NaN"]

    def _spawn(self):
        configuration = yaml.safe_load(CONFIGURATION.read_text())
        configuration["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        configuration["rule_files"] = [
            str(CONFIGURATION.with_name(name)) for name in configuration["rule_files"]
        ]
        [job] = configuration["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": self._targets}]
        (self.directory / "prometheus.yml").write_text(yaml.safe_dump(configuration))
        command = [
            program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={HOST}:{self.port}",
        ]
        return Child(command, self.log, cwd=self.directory)

    def _is_ready(self):
        return "Server is ready" in self._launched.output()
