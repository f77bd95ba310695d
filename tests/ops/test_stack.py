"""The image's install step and compose.yaml's services, run as local processes and monitored."""

import asyncio
import json
import re
from contextlib import ExitStack

import httpx
import pytest

from lapse_runtime import kafka
from tests.ops.containers import SERVICES, Stack, build_image
from tests.ops.kit import ROOT, run
from tests.ops.prometheus import Prometheus
from tests.support.fleet import Fleet
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

DASHBOARD = json.loads((ROOT / "ops/grafana/dashboards/lapse.json").read_text())
VARIABLES = {"$job": "lapse", "$source": ".+", "$__rate_interval": "2m"}
QUERIES = [
    (panel["title"], re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], target["expr"]))
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
]
ON_TIME = dict(QUERIES)["On time"]
FAULTY = """
[action.doomed]
sql     = "SELECT 1 / :key::integer"
retries = 0
"""


@pytest.fixture
async def stack(tmp_path, kafka_brokers):
    """Its servers are up, as their images would have set them up."""
    stack = Stack(tmp_path, build_image(tmp_path))
    passwords = stack.make_passwords()
    assert stack.make_passwords() == passwords
    assert [len(password) for password in set(passwords.values())] == [48] * 3
    with ExitStack() as servers:
        for server in (stack.kafka, stack.postgres):
            servers.callback(server.kill)
            server.start()
        user = stack.environment("postgres")["POSTGRES_USER"]
        password = passwords["database-password"]
        run(
            *(stack.postgres.bin_dir / "psql", stack.postgres.url, "-v", "ON_ERROR_STOP=1"),
            input=f"CREATE USER {user} SUPERUSER PASSWORD '{password}'; CREATE DATABASE {user};",
        )
        stack.url = stack.postgres.url.removesuffix("postgres") + user
        stack.token = passwords["api-token"]
        yield stack


async def test_the_stack_runs_the_shop_and_every_panel_has_data(stack, tmp_path):
    async with Fleet(tmp_path, stack.url, brokers=stack.kafka.brokers) as fleet:

        def spawn(service, number=0):
            fleet.processes.append(stack.spawn(service, number))
            return fleet.processes[-1]

        for one_shot in ("migrate", "apply"):
            await until(spawn(one_shot).popen.poll, 0)
        workers = [spawn("worker", n) for n in range(SERVICES["worker"]["deploy"]["replicas"])]
        producer, api, shop = spawn("producer"), spawn("api"), spawn("shop")
        for process in (producer, api, *workers):
            await until(process.is_ready)
        urls = [await process.url() for process in (producer, api, *workers)]
        assert stack.is_healthy(urls[0])
        async with httpx.AsyncClient(trust_env=False, base_url=urls[1], timeout=30) as client:
            assert (await client.get("/api/schedules")).status_code == 401
            login = {"Authorization": f"Bearer {stack.token}"}
            assert "canary" in (await client.get("/api/schedules", headers=login)).text

        with Prometheus(tmp_path / "prometheus", urls) as prometheus:
            await until(lambda: prometheus.query(ON_TIME), [1])
            await expect_the_shop_to_be_served(fleet)
            await go_wrong_in_every_way(fleet, workers.pop(), producer)

            async def without_data():
                return [title for title, query in QUERIES if not await prometheus.query(query)]

            await until(without_data, [])
            for alert in ("LapseFiringsParked", "LapseDeadLetters"):
                await until(lambda name=alert: prometheus.query(f'ALERTS{{alertname="{name}"}}'))
            for process in (producer, workers[0]):
                await expect_conventional_and_documented(process)

            assert await asyncio.gather(*(worker.stop() for worker in workers)) == [0, 0]
            await until(lambda: prometheus.query(ON_TIME), [0])
            await until(lambda: prometheus.query('ALERTS{alertname="LapseNoWorker"}'))
            await until(lambda: prometheus.query(f"{dict(QUERIES)['Oldest overdue']} > 2"))
        assert [await process.stop() for process in (shop, api, producer)] == [0, 0, 0]


async def expect_the_shop_to_be_served(fleet):
    await fleet.until("SELECT count(DISTINCT source) FROM lapse.run WHERE outcome = 'done'", 5)
    for times in ("times_expired) FROM shop.coupon", "times_cancelled) FROM shop.orders"):
        assert await fleet.sql.fetchval(f"SELECT max({times}") == 1


async def go_wrong_in_every_way(fleet, worker, producer):
    await fleet.apply(FAULTY)
    await fleet.sql.execute("SELECT lapse.set_timer('0', 'doomed', now())")
    async with kafka.producer(fleet.settings) as sender:
        await sender.send_and_wait("lapse.commands", b"not a command")
    worker.popen.kill()
    await until(lambda: producer.metric("lapse_resent_keys_total"))


async def expect_conventional_and_documented(process):
    text = (await process.get("/metrics")).text
    run("promtool", "check", "metrics", input=text)
    exposed = set(re.findall(r"^# TYPE (lapse_\w+)", text, re.M))
    documented = re.findall(r"^\| `(lapse_\w+)`", (ROOT / "docs/operating.md").read_text(), re.M)
    assert exposed == set(documented)
    assert set(re.findall(r"lapse_\w+", (ROOT / "ops/prometheus/alerts.yml").read_text())) <= {
        name + part for name in exposed for part in ("", "_count", "_bucket")
    }
