"""Quick outside firings are claimed before there is a place for them."""

from tests.support.waiting import until

APP = """
import os, threading, time
import lapse

app, lock, running, started = lapse.App(), threading.Lock(), set(), []

@app.action("job")
def job(firing):
    with lock:
        running.add(firing.key)
        started.append(firing.key)
        is_slow = len(started) > 1500
        print(firing.key, len(running), file=open("calls", "a"))
    while is_slow and not os.path.exists("mended"):
        time.sleep(0.05)
    running.remove(firing.key)
"""
SET = """
SELECT lapse.set_timers(array_agg(i::text), 'job', array_agg(now() - (3000 - i) * interval '1ms'))
FROM generate_series(1, 3000) i"""


async def test_the_limit_holds_and_those_behind_firings_that_turn_slow_are_given_back(fleet):
    calls = fleet.directory / "calls"
    calls.touch()
    fleet.use_app(APP)
    await fleet.start("standalone")
    await fleet.sql.execute(SET)
    await until(lambda: len(lines(calls)), 1500 + 32)
    await fleet.until("SELECT sum(cardinality(running)) FROM lapse.lease", 32)

    (fleet.directory / "mended").touch()
    await fleet.until("SELECT sum(size) FROM lapse.run WHERE outcome = 'done'", 3000)
    keys, at_once = zip(*(map(int, line.split()) for line in lines(calls)), strict=True)
    assert sorted(keys) == list(range(1, 3001))
    assert max(at_once) == 32


def lines(file):
    return file.read_text().split("\n")[:-1]
