"""The application at work: it adds, moves and cancels deadlines of every kind, without pause."""

import asyncio
import json
import random
import time
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

from aiokafka.errors import KafkaError

from lapse_runtime import kafka
from lapse_runtime.loops import task_group
from lapse_runtime.postgres import errors

KINDS = [
    *("session", "story", "trial"),  # expiries
    *("by_sql", "transactional", "leased", "by_webhook", "by_publish"),  # timers
]
TICK = 0.1
MOST_OTHERS = 640  # a second, of what is not a coupon: a soak shares two cores with its servers


class Load:
    """`rate` is in deadlines a second. At least five in six are coupons."""

    def __init__(self, sql, settings, seed, rate):
        self.added = 0
        self.errors = []  # what the application suffered, outages apart
        self._sql = sql
        self._settings = settings
        self._seed = seed
        self._of_each = max(1, round(min(rate / 6, MOST_OTHERS) * TICK / len(KINDS)))
        self._coupons = round(rate * TICK) - self._of_each * len(KINDS)
        self._stopping = False

    @asynccontextmanager
    async def running(self):
        async with task_group() as tasks:
            for step in (self._add, self._change, self._send_events):
                tasks.create_task(step(random.Random(f"{self._seed} {step.__name__}")))
            try:
                yield
            finally:
                self._stopping = True

    async def _ticks(self):
        next_at = time.monotonic()
        while not self._stopping:
            yield
            next_at = max(next_at + TICK, time.monotonic() - 1)
            await asyncio.sleep(next_at - time.monotonic())

    async def _run(self, chance, statement):
        """Whether it committed, as far as we heard. The book is right either way."""
        try:
            await self._sql.execute(f"SELECT setseed({chance.random()}); {statement}")
        except Exception as error:
            if not errors.is_outage(error):
                self.errors.append(errors.error_text(error))
            return False
        return True

    async def _add(self, chance):
        statement = f"CALL add_deadlines({self._coupons}, ARRAY{KINDS}, {self._of_each})"
        async for _ in self._ticks():
            if await self._run(chance, statement):
                self.added += self._coupons + self._of_each * len(KINDS)

    async def _change(self, chance):
        async for _ in self._ticks():
            await self._run(chance, f"CALL change_coupons({1 + self._coupons // 25})")
            for kind in chance.sample(KINDS, 4):
                await self._run(chance, f"CALL change_one('{kind}')")

    async def _send_events(self, chance):
        while not self._stopping:
            with suppress(KafkaError, TimeoutError):
                async with kafka.producer(self._settings) as producer:
                    async for _ in self._ticks():
                        await self._send_timer(chance, producer)
            await asyncio.sleep(TICK)

    async def _send_timer(self, chance, producer):
        """Set a timer, move one forward from far off, or cancel one. Only an ack is a promise."""
        kind, key = chance.choice(["commands", "orders"]), f"event-{chance.getrandbits(64):x}"
        now = datetime.now(UTC)
        soon = now + timedelta(seconds=chance.uniform(0.5, 4))
        set_soon = {"op": "set", "at": soon.isoformat()}
        set_far = {"op": "set", "at": (now + timedelta(days=1)).isoformat()}
        events = chance.choice([[set_soon], [set_far, set_soon], [set_far, {"op": "cancel"}]])
        if not await self._run(
            chance, f"INSERT INTO promise VALUES ('{key}', '{soon}', '{kind}', 'either')"
        ):
            return
        for event in events:
            value = json.dumps({**event, "key": key, "action": "on_command"}).encode()
            topic = f"{self._settings.namespace}.{kind}"
            async with asyncio.timeout(5):
                await producer.send_and_wait(topic, value, key.encode())
        fate = "once" if set_soon in events else "never"
        await self._run(chance, f"UPDATE promise SET fate = '{fate}' WHERE key = '{key}'")
