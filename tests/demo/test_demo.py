"""`lapse demo`, as a newcomer runs it."""

import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support.fleet import LAPSE
from tests.support.waiting import until

pytestmark = pytest.mark.slow

LAPSE_OFFLINE = [
    sys.executable,
    "-c",
    """
from lapse import cli, dev

def refuse():
    raise dev.DevError("There is no network.")

dev.tools.kafka_libraries = refuse
cli.main()
""",
]


class Demo:
    def __init__(self, folder, command):
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self._output = folder / "output"
        self._seen = set()
        meant_for_another = {"LAPSE_DATABASE_URL": "nonsense", "LAPSE_NAMESPACE": "no good"}
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                command,
                env=os.environ | meant_for_another | {"TMPDIR": str(self.scratch)},
                stdout=output,
                stderr=output,
            )

    @property
    def output(self):
        return self._output.read_text()

    def note_descendants(self):
        listing = subprocess.check_output(["ps", "-eo", "pid=,ppid="], text=True)
        parents = dict(map(int, line.split()) for line in listing.splitlines())
        generation = {self.process.pid}
        while generation := {pid for pid, parent in parents.items() if parent in generation}:
            self._seen |= generation

    async def says(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        match = await until(found, patience=150)
        self.note_descendants()
        return match

    async def ends_tidily(self):
        await until(lambda: self.process.poll() is not None, patience=120)
        assert self._seen
        await until(lambda: list(filter(is_running, self._seen)), [], patience=10)
        assert list(self.scratch.iterdir()) == []
        assert "Traceback" not in self.output
        return self.process.returncode


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*command):
        started.append(Demo(tmp_path, command))
        return started[-1]

    yield start
    for demo in started:
        demo.process.kill()
        demo.process.wait()


def assert_counts_are_right(output):
    for kind in ("Coupons", "Flash sale", "Stories", "Unpaid orders", "Sales reports"):
        _, due, done, twice, early = re.search(rf"^{kind} +(\d.*)", output, re.M)[1].split()[:5]
        assert (done, twice, early) == (due, "0", "0")
        assert due != "0"
    assert "none lost, none twice, none early" in output
    assert "\x1b" not in output


@pytest.mark.usefixtures("kafka_brokers")
async def test_it_survives_a_killed_worker_and_keeps_its_console_open_until_ctrl_c(start):
    demo = start(*LAPSE, "demo", "--keep")
    await demo.says("stays open")
    assert "Killed worker" in demo.output
    assert_counts_are_right(demo.output)

    url, token = (await demo.says(r"(http://127\.0\.0\.1:\d+)/sign-in#token=(\S+)")).groups()
    async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
        assert (await client.get("/sign-in")).status_code == 200
        assert (await client.get("/api/schedules")).status_code == 401
        listed = await client.get("/api/schedules", headers={"Authorization": f"Bearer {token}"})
        assert "sales-report" in listed.text

    demo.process.send_signal(signal.SIGINT)
    assert await demo.ends_tidily() == 0


async def test_without_kafka_it_says_so_runs_standalone_and_ends_by_itself(start):
    demo = start(*LAPSE_OFFLINE, "demo")
    await demo.says("Killed standalone")
    assert await demo.ends_tidily() == 0
    assert "Kafka could not be fetched. There is no network." in demo.output
    assert_counts_are_right(demo.output)


@pytest.mark.parametrize("moment", ["servers", "show"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
async def test_stopping_it_halfway_leaves_nothing_behind(start, moment, stop):
    demo = start(*LAPSE, "demo")
    if moment == "servers":
        await until(lambda: list(demo.scratch.glob("*/postgres/data/cluster/postmaster.pid")))
        demo.note_descendants()
    else:
        await demo.says("Coupons run out")
    demo.process.send_signal(stop)
    assert await demo.ends_tidily() == 130
