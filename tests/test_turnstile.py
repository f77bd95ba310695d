import asyncio

from lapse_worker import turnstile
from lapse_worker.dispatch.due_queue import Chunk
from lapse_worker.turnstile import Turnstile


async def test_chunks_run_a_few_at_a_time_in_the_order_that_they_came(monkeypatch):
    monkeypatch.setattr(turnstile, "STALL", 1_000)
    gate, inside, entered = Turnstile(lambda: 2), set(), []

    async def run(number):
        async with gate.turn(Chunk("backlog")):
            inside.add(number)
            entered.append((number, len(inside)))
            for _ in range(10):
                await asyncio.sleep(0)
            inside.remove(number)

    await asyncio.gather(*map(run, range(20)))
    assert [number for number, _ in entered] == list(range(20))
    assert max(together for _, together in entered) == 2


async def test_a_chunk_that_stalls_holds_up_no_other():
    gate, order = Turnstile(lambda: 1), []
    async with gate.turn(Chunk("backlog")):
        async with gate.turn(Chunk("backlog")):
            order.append("quick")
        order.append("stalled")
    assert order == ["quick", "stalled"]
