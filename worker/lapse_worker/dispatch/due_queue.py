"""One source's hints, held until they are due, since Kafka has no delay of its own."""

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, count
from typing import get_args

from lapse_schemas.hints import Key, Lane

LANES: tuple[Lane, ...] = get_args(Lane)


class QueuedBatch:
    """A batch of keys. It is finished when every chunk that was cut from it is."""

    def __init__(
        self,
        lane: Lane,
        load_keys: Callable[[], list[Key]],
        dues: list[int],
        finished: Callable[[], None],
        most: int | None = None,
        is_careful: bool = False,
    ) -> None:
        self.lane = lane
        self.is_careful = is_careful
        self.most = most  # if set, its keys run apart from others, this many at a time
        self._load_keys = load_keys
        self._dues = dues  # ascending; one for each key, or one for all
        self._taken = 0
        self._is_used_up = False
        self._open_chunks = 0
        self._finished = finished

    @cached_property
    def _keys(self) -> list[Key]:
        """Loaded only once some are due, since a message takes far less memory than its keys."""
        return self._load_keys()

    @property
    def next_due(self) -> int | None:
        if self._is_used_up:
            return None
        return self._dues[min(self._taken, len(self._dues) - 1)]

    def count_due(self, now: int) -> int:
        all_due = self._dues[-1] <= now
        return (len(self._keys) if all_due else bisect_right(self._dues, now)) - self._taken

    def cut_into(self, chunk: Chunk, now: int, limit: int) -> None:
        start, self._taken = self._taken, self._taken + min(self.count_due(now), limit)
        self._is_used_up = self._taken >= len(self._keys)
        keys = self._keys[start : self._taken]
        chunk.keys += keys
        if len(self._dues) == len(self._keys):
            chunk.dues += self._dues[start : self._taken]
        else:
            chunk.dues += self._dues[-1:] * len(keys)
        self.retain(chunk)

    def retain(self, chunk: Chunk) -> None:
        self._open_chunks += 1
        chunk.batches.append(self)

    def release(self) -> None:
        self._open_chunks -= 1
        if not self._open_chunks and self._is_used_up:
            self._finished()


@dataclass(eq=False)
class Chunk:
    """Keys that are claimed together."""

    lane: Lane
    keys: list[Key] = field(default_factory=list)
    dues: list[int] = field(default_factory=list)
    batches: list[QueuedBatch] = field(default_factory=list)
    most: int | None = None  # if set, these keys were split off to run this many at a time
    is_careful: bool = False  # each firing needs a savepoint
    is_old: bool = False  # it is backlog that may be paced
    is_isolated: bool = False  # no other suspect is running in this process

    def release(self) -> None:
        while self.batches:
            self.batches.pop().release()


class DueQueue:
    def __init__(self) -> None:
        self._heaps: dict[Lane, list[tuple[int, int, QueuedBatch]]] = {lane: [] for lane in LANES}
        self._turns = deque(self._heaps)
        self._arrival = count()

    @property
    def next_due(self) -> int | None:
        return min((heap[0][0] for heap in self._heaps.values() if heap), default=None)

    def has_backlog_before(self, due: int) -> bool:
        """Whether more than one batch of it waits. A single one is too little to pace."""
        return len(heap := self._heaps["backlog"]) > 1 and heap[0][0] < due

    def has_fresh(self, now: int, at_least: int) -> bool:
        """Whether so many fresh keys are due."""
        counts = (held.count_due(now) for due, _, held in self._heaps["fresh"] if due <= now)
        return any(total >= at_least for total in accumulate(counts))

    def add(self, held: QueuedBatch) -> None:
        if (due := held.next_due) is not None:
            heapq.heappush(self._heaps[held.lane], (due, next(self._arrival), held))

    def take(self, now: int, limit: int, lanes: Collection[Lane] = LANES) -> Chunk:
        """The earliest due keys of the lane whose turn it is, so that no lane starves another."""
        if not limit or not (lane := self._next_lane(now, lanes)):
            return Chunk("fresh")
        chunk, heap = Chunk(lane), self._heaps[lane]
        while heap and heap[0][0] <= now and len(chunk.keys) < limit:
            if heap[0][2].most and chunk.keys:
                break
            _, order, held = heapq.heappop(heap)
            chunk.most, chunk.is_careful = held.most, held.is_careful
            held.cut_into(chunk, now, min(limit - len(chunk.keys), held.most or limit))
            if (due := held.next_due) is not None:
                heapq.heappush(heap, (due, order, held))
            if held.most or chunk.lane != "fresh":  # a walk's pages are large enough on their own
                break
        return chunk

    def put_back(
        self, chunk: Chunk, keys: list[Key], most: int | None = None, *, carefully: bool = False
    ) -> None:
        """Queue some of a chunk's keys again. The batches they came from stay unfinished."""
        if keys:
            rest = Chunk(chunk.lane)
            for held in chunk.batches:
                held.retain(rest)
            due_at = dict(zip(chunk.keys, chunk.dues, strict=True))
            dues = sorted(due_at.get(key, chunk.dues[0]) for key in keys)
            self.add(QueuedBatch(chunk.lane, keys.copy, dues, rest.release, most, carefully))

    def _next_lane(self, now: int, lanes: Collection[Lane]) -> Lane | None:
        for _ in range(len(self._turns)):
            self._turns.rotate(-1)
            heap = self._heaps[self._turns[-1]]
            if heap and heap[0][0] <= now and self._turns[-1] in lanes:
                return self._turns[-1]
        return None
