"""The channel of a fleet: Kafka, and a table in PostgreSQL for the hints that Kafka cannot carry.

A hint bypasses Kafka when its producer or its worker knows that it cannot use Kafka, and whenever
it is sent again for want of a receipt. The second rule covers the seconds before an outage is
noticed, and faults that never are. The scan and the claim are the same either way.
"""

import asyncio
import random
import time
from contextlib import suppress
from functools import partial

from prometheus_client import Counter, Gauge

from lapse_runtime.channel import Assigned, Deliver
from lapse_runtime.channel.kafka import KafkaEnd, KafkaInlet, KafkaOutlet
from lapse_runtime.fleet.node import Node
from lapse_runtime.fleet.peer import Peer
from lapse_runtime.logs import log
from lapse_runtime.loops import repeat, running
from lapse_runtime.store import bypass as store

# What a worker lists as its partitions while it takes hints from PostgreSQL alone.
BYPASS_ONLY = [-1]
IDLE_POLL = 0.2
BUSY_POLL = 0.02  # for BUSY_FOR seconds after the last hint
BUSY_FOR = 5.0
AT_ONCE = 32  # messages, of up to 400 KB of keys each

DEGRADED = Gauge("lapse_kafka_degraded", "1 while this process cannot use Kafka for hints.")
BYPASSED = Counter("lapse_bypassed_messages", "Messages of hints sent through PostgreSQL.")


class _Degradation:
    """Tells the log, the metric, /readyz and the fleet whether this process can use Kafka."""

    def __init__(self, node: Node, kafka: KafkaEnd) -> None:
        self._node = node
        self._kafka = kafka
        self._is_stored = False
        # It works already. This only keeps a rolling restart from outrunning the consumer group.
        node.checks["kafka"] = lambda: kafka.problem if kafka.is_starting else None
        node.degradation = self._problem

    def _problem(self) -> str | None:
        return None if self._kafka.is_starting else self._kafka.problem

    async def report(self) -> None:
        problem = self._problem()
        DEGRADED.set(bool(problem))
        if problem or self._is_stored:
            await store.note_degraded(self._node.db, self._node.name, problem)
        if problem and not self._is_stored:
            log.warning("hints bypass Kafka", error=problem)
        elif self._is_stored and not problem:
            log.info("hints use Kafka again")
        self._is_stored = bool(problem)


class FleetOutlet:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._kafka = KafkaOutlet(node.settings)
        self._degradation = _Degradation(node, self._kafka)
        self._queue: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue(1_000)

    def must_bypass(self, worker: Peer) -> bool:
        return bool(self._kafka.problem) or worker.partitions == BYPASS_ONLY

    def send(self, worker: Peer | None, message: bytes, *, bypassing: bool) -> None:
        if worker and bypassing:
            with suppress(asyncio.QueueFull):  # what gets no receipt is sent again
                self._queue.put_nowait((worker.name, message))
        else:
            self._kafka.send(random.choice(worker.partitions) if worker else None, message)

    async def run(self) -> None:
        async with running(
            repeat("degradation", self._degradation.report, 0.5),
            repeat("bypass", self._write, 0),
            repeat("bypass pruning", partial(store.prune, self._node.db), 10),
        ):
            await self._kafka.run()

    async def _write(self) -> None:
        waiting = [await self._queue.get()]
        waiting += [self._queue.get_nowait() for _ in range(min(AT_ONCE, self._queue.qsize()))]
        await store.add(self._node.db, waiting)
        BYPASSED.inc(len(waiting))


class FleetInlet:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._kafka = KafkaInlet(node.settings)
        self._degradation = _Degradation(node, self._kafka)
        self._partitions: list[int] = []
        self._busy_until = 0.0

    async def receive(self, deliver: Deliver, assigned: Assigned) -> None:
        def announce(partitions: list[int]) -> None:
            self._partitions = partitions
            assigned(BYPASS_ONLY if self._kafka.problem else partitions)

        async def poll() -> float:
            announce(self._partitions)
            messages = await store.take(self._node.db, self._node.name, AT_ONCE)
            for message in messages:
                deliver(message)
                self._busy_until = time.monotonic() + BUSY_FOR
            if len(messages) == AT_ONCE:
                return 0
            return BUSY_POLL if time.monotonic() < self._busy_until else IDLE_POLL

        async with running(
            repeat("degradation", self._degradation.report, 0.5), repeat("bypass", poll, IDLE_POLL)
        ):
            await self._kafka.receive(deliver, announce)
