"""A burst shares the open connections, and more are opened only for work that goes on waiting."""

import asyncio
import random

from lapse_runtime.postgres.admission import OPENED_AT_ONCE, Admission


async def test_a_burst_with_cancellations_stays_within_what_is_open_and_leaks_no_place():
    admission, chance = Admission(lambda: 0, 19, lambda: 3600), random.Random(1)
    inside, seen = set(), []

    async def work(number):
        async with admission:
            inside.add(number)
            seen.append(len(inside))
            try:
                for _ in range(chance.randrange(1, 4)):
                    await asyncio.sleep(0)
            finally:
                inside.remove(number)

    for _ in range(50):
        seen.clear()
        tasks = [asyncio.create_task(work(number)) for number in range(30)]
        for task in chance.sample(tasks, 10):
            await asyncio.sleep(0)
            task.cancel()
        await asyncio.wait(tasks)
        assert max(seen) == OPENED_AT_ONCE


async def test_those_who_hold_on_do_not_shut_the_others_out():
    admission, everyone = Admission(lambda: 0, 8, lambda: 0.001), asyncio.Barrier(8)

    async def work():
        async with admission:
            return await everyone.wait()

    assert sorted(await asyncio.gather(*(work() for _ in range(8)))) == list(range(8))


async def test_while_none_leaves_twice_as_many_are_let_in_each_time():
    inside, seen, everyone = [], [], asyncio.Barrier(18)

    def pause():
        asyncio.get_running_loop().call_soon(lambda: seen.append(len(inside)))
        return 0.01

    async def work():
        async with admission:
            inside.append(None)
            await everyone.wait()

    admission = Admission(lambda: 0, 19, pause)
    await asyncio.gather(*(work() for _ in range(18)))
    assert seen == [3, 4, 6, 10]
