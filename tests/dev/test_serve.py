"""However `serve` ends, it leaves no process behind."""

import signal
import stat
import subprocess
import sys
import time
from contextlib import contextmanager

import asyncpg
import pytest
from dotenv import dotenv_values

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("kafka_brokers")]

SERVE = "import lapse.dev, pathlib, sys; lapse.dev.serve(pathlib.Path(sys.argv[1]))"


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def living_processes():
    """Each process's parent, by pid."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = map(str.split, table.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def descendants(ancestor, parents):
    children = {pid for pid, parent in parents.items() if parent == ancestor}
    return children.union(*(descendants(child, parents) for child in children))


@contextmanager
def serving(directory, ended_by):
    with subprocess.Popen([sys.executable, "-c", SERVE, directory]) as process:
        try:
            yield
            started = descendants(process.pid, living_processes())
        finally:
            process.send_signal(ended_by)
    assert started
    if ended_by == signal.SIGKILL:
        until(lambda: not started & living_processes().keys())
    else:
        assert not started & living_processes().keys()
        assert process.returncode == 0
        assert not (directory / "env").exists()


async def test_data_is_kept_however_a_run_ends(tmp_path):
    env = tmp_path / "env"
    endings = [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL, signal.SIGINT]
    for run, ending in enumerate(endings, start=1):
        env.unlink(missing_ok=True)
        with serving(tmp_path, ending):
            until(env.exists)
            assert stat.S_IMODE(env.stat().st_mode) == 0o600
            settings = dotenv_values(env)
            assert list(settings) == ["LAPSE_DATABASE_URL", "LAPSE_KAFKA_BROKERS"]
            connection = await asyncpg.connect(settings["LAPSE_DATABASE_URL"])
            await connection.execute("CREATE TABLE IF NOT EXISTS run (); INSERT INTO run SELECT")
            assert await connection.fetchval("SELECT count(*) FROM run") == run
            await connection.close()


def test_ctrl_c_at_any_stage_of_the_first_start_is_harmless(tmp_path):
    stages = ["postgres/data.unfinished/cluster", "kafka/server.log", "kafka/data", "env"]
    for stage in stages:
        with serving(tmp_path, signal.SIGINT):
            until((tmp_path / stage).exists)
