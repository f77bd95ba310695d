"""The batches of one source that have been sent and not yet answered.

A worker answers with a receipt once it is through with a batch, whatever became of the rows. Until
then the scan leaves those rows alone and the batch is sent again if need be. Afterwards
any row that is still due, because it was locked for instance, is simply found anew.
"""

import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from lapse_producer.scan.pages import Stretch
from lapse_runtime import metrics
from lapse_runtime.channel import Outlet
from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.fleet.peer import Peer
from lapse_schemas import hints
from lapse_schemas.hints import Hints, Key, Lane, SourceId

MESSAGE_BYTES = 400_000
# A row that was locked at its deadline, or a batch that was lost, waits for the batch's last key.
LONGEST_SPAN = SECOND // 3
PATIENCE = 1 * SECOND
LONG_PATIENCE = 5 * SECOND  # once every worker has had the batch
PATIENT_ROUND_TRIPS = 50
RESENT_AT_ONCE = 32


@dataclass(eq=False)
class Batch:
    hints: Hints
    keys: Sequence[Key]  # kept for the fresh lane only
    stretch: Stretch | None
    worker: str | None = None
    sends: int = 0
    bypassed: bool = False  # its last copy went around Kafka


class InFlight:
    def __init__(self, node: Node, outlet: Outlet, source: SourceId) -> None:
        self.fresh_dues: dict[Key, int] = {}
        self.batches = Counter[Lane]()
        self.keys = Counter[Lane]()
        self.bytes = 0
        self._open: dict[int, Batch] = {}
        self._last_answer = Counter[Lane]()
        self._turn = random.randrange(1_000)
        self._node = node
        self._outlet = outlet
        self._source = source

    def workers(self) -> list[Peer]:
        able = self._node.workers_for(self._source, self._node.heartbeat.me)
        return sorted(able, key=lambda peer: peer.name)

    def awaited(self, now: int) -> list[int]:
        """The batches for which a receipt may exist."""
        return [id for id, batch in self._open.items() if batch.hints.due_at[-1] <= now]

    def emit(self, lane: Lane, keys: list[Key], dues: list[int], stretch: Stretch | None) -> None:
        """Send keys whose `dues` ascend. The stretch that they were read from keeps count."""
        encoded = hints.encode(keys)
        fitting = bisect_right(dues, max(dues[0], self._node.clock.micros()) + LONGEST_SPAN)
        if len(encoded) > MESSAGE_BYTES:
            fitting = min(fitting, max(1, len(keys) // 2))
        if fitting < len(keys):
            self.emit(lane, keys[:fitting], dues[:fitting], stretch)
            self.emit(lane, keys[fitting:], dues[fitting:], stretch)
            return
        message = Hints(
            installation=self._node.catalog.installation,
            id=random.getrandbits(63),
            kind=self._source.kind,
            name=self._source.name,
            lane=lane,
            size=len(keys),
            sent_at=0,
            due_at=dues[:1] if dues[0] == dues[-1] else dues,
            keys=msgspec.Raw(encoded),
        )
        batch = self._open[message.id] = Batch(message, keys if lane == "fresh" else (), stretch)
        if lane == "fresh":
            self.fresh_dues.update(zip(keys, dues, strict=True))
        self._count(batch, +1)
        self._send(batch, self.workers())
        metrics.EMITTED.labels(self._source).inc(len(keys))

    def answer(self, batch_id: int) -> None:
        if batch := self._open.pop(batch_id, None):
            for key in batch.keys:
                self.fresh_dues.pop(key, None)
            self._count(batch, -1)
            self._last_answer[batch.hints.lane] = self._node.clock.micros()

    def resend(self) -> None:
        """Offer unanswered batches to another worker. With no worker, the topic must not grow."""
        if not self._open or not (workers := self.workers()):
            return
        now, alive = self._node.clock.micros(), {worker.name for worker in workers}
        on_kafka = {worker.name for worker in workers if not self._outlet.must_bypass(worker)}
        orphans = [
            batch
            for batch in self._open.values()
            if batch.worker not in (alive if batch.bypassed else on_kafka)
        ]
        late = [batch for batch in self._open.values() if self._is_late(batch, now, len(workers))]
        for batch in dict.fromkeys(orphans + late[:RESENT_AT_ONCE]):
            self._send(batch, workers)
            metrics.RESENT.labels(self._source).inc(batch.hints.size)

    def _is_late(self, batch: Batch, now: int, workers: int) -> bool:
        message = batch.hints
        # In a long queue, waiting is no sign of loss for as long as the queue moves.
        moved = 0 if message.lane == "fresh" else self._last_answer[message.lane]
        patience = PATIENCE if batch.sends <= workers + 1 else LONG_PATIENCE
        # A server that is far away or busy makes every worker slow, and copies would add to that.
        patience += int(min(PATIENT_ROUND_TRIPS * self._node.db.round_trip, 2) * SECOND)
        return now > max(message.sent_at, message.due_at[-1], moved) + patience

    def _send(self, batch: Batch, workers: list[Peer]) -> None:
        worker = None
        if workers:
            self._turn += 1
            names = [worker.name for worker in workers]
            place = names.index(batch.worker) + 1 if batch.worker in names else self._turn
            worker = workers[place % len(workers)]
            batch.worker = worker.name
            batch.bypassed = batch.sends > 0 or self._outlet.must_bypass(worker)
        batch.sends += 1
        batch.hints.sent_at = self._node.clock.micros()
        self._outlet.send(worker, hints.encode(batch.hints), bypassing=batch.bypassed)

    def _count(self, batch: Batch, sign: int) -> None:
        message = batch.hints
        if batch.stretch:
            batch.stretch.unanswered += sign
        self.batches[message.lane] += sign
        self.keys[message.lane] += sign * message.size
        self.bytes += sign * message.weight
