"""The application's Python actions. Workers run a copy of this, in the scenario's folder."""

import asyncio
import json
import os
import random
import time
from pathlib import Path

import lapse

app = lapse.App()
OUTSIDE = os.open("outside.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def trap(place):
    """Where the harness has set a trap for this process, take the signal that it names."""
    file = Path(f"trap-{os.getpid()}-{place}")
    if file.is_symlink():
        number = int(os.readlink(file))
        file.unlink(missing_ok=True)
        os.kill(os.getpid(), number)


@app.action("transactional", transactional=True)
async def transactional(firing, db):
    await db.execute(
        "INSERT INTO effect (key, due_at, firing_id) VALUES ($1, $2, $3)",
        *(firing.key, firing.due_at, firing.id),
    )
    trap("transaction")


@app.on("after_run", action="transactional")
async def committed(firing, result, error):
    trap("committed")


@app.action("touch_purchase", transactional=True)
async def touch_purchase(firing, db):
    await asyncio.sleep(0.02)
    await db.execute("UPDATE purchase SET touches = touches + 1 WHERE key = $1", firing.key)
    await transactional(firing, db)


@app.action("leased")
async def leased(firing):
    # The monotonic clock is the machine's, even where this process's own is skewed.
    seen = [firing.key, firing.due_at.isoformat(), firing.id, firing.attempt, time.monotonic()]
    os.write(OUTSIDE, f"{json.dumps(seen)}\n".encode())
    trap("lease")
    await asyncio.sleep(random.random() / 20)


@app.action("bad_meddle", transactional=True)
async def bad_meddle(firing, db):
    await db.set_type_codec("jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")
    await db.execute("SET search_path = nowhere")


@app.action("bad_hang", timeout="100ms", retries=0)
def bad_hang(firing):
    time.sleep(5)


@app.action("bad_killer", transactional=True)
async def bad_killer(firing, db):
    os._exit(137)


@app.action("bad_blocker", transactional=True, timeout="1s")
async def bad_blocker(firing, db):
    time.sleep(600)
