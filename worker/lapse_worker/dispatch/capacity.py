"""How many transactions a worker runs at once, and how large each is.

1. A batch is as large as fits a short transaction, so the application never waits long for a row.
2. A few transactions of one source keep the server busy. It gets more only while its firings are
   slow, and half of the connections are idle. An action of unknown speed starts with one.
3. A large batch of rows keeps one of the server's cores busy, so few of those run at once.
4. A transaction that goes on for long needs a place among the long ones, which can never take all
   connections. Without one it is undone, and its source waits for a place. Since it may have been
   slow only once, the source also tries again without a place, ever less often.
5. While the server has other work, old backlog runs one batch at a time, with a rest after each.
6. A backlog with bad rows runs one batch at a time too, since searching for them is slow.
7. Before Python code runs, its transaction needs a second connection to record that. After one has
   found none, as behind a pooler that is full, such transactions get that far one at a time.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from lapse_worker.effects import Batching

RESERVED = 3  # connections for Lapse's own loops, and as many again for quick sources
LARGE = 150  # rows in a batch
LARGE_AT_ONCE = 3  # of all expiries together; more than one expiry may have
LARGE_FOR = 0.1  # seconds; a large batch that takes longer is probably waiting, not using a core
QUICK_FIRING = 0.002
LONG = 0.3  # seconds; a source whose transaction took less no longer needs a long one's place
LONGEST_REFUSAL = 30.0  # seconds between the tries of a source that has no such place
ROUND_TRIPS = 30  # that a small batch may take, if that is more than its target
ROW_SECONDS = 50e-6  # at this cost a row, a batch that takes one round trip counts as small too
LONGEST_TARGET = 0.8
LONGEST_REST = 0.8  # after a batch of old backlog, or its producer would send the rest again
CAREFUL_FIRINGS = 500  # after a failure, this many run under savepoints before the next try without
IN_TURN_FOR = 30.0  # seconds, after a transaction has found no second connection
LONGEST_TURN = 1.0
WOKEN_AT_ONCE = 4
LOOK_AGAIN = 0.05  # seconds, for a source that found no room
LOOKS_A_SECOND = 500  # of all such sources together
LEASED_BYTES = 16 * 2**20  # of one action's payloads; all actions together have three times this


@dataclass(eq=False)
class Slot:
    """One open transaction."""

    share: Share
    large_until: float = 0.0
    turn_until: float = 0.0  # while it has yet to record that its Python code starts
    is_long: bool = False
    is_refused: bool = False  # a place among the long ones
    is_backlog: bool = False
    paced_since: float = 0.0  # when it began, if it is old backlog and a rest must follow


@dataclass
class Capacity:
    """A worker's connections and memory, which all sources share."""

    connections: int
    count_workers: Callable[[], int]
    now: Callable[[], float] = time.monotonic
    round_trip: Callable[[], float] = lambda: 0  # to the server, in seconds
    rest: Callable[[], float] = lambda: 0  # after old backlog, as a multiple of the batch's time
    rests_until: float = 0.0
    in_turn_until: float = 0.0
    slots: list[Slot] = field(default_factory=list)
    leased_bytes: int = 0
    last_refused: tuple[Share | None, float] = None, 0.0  # a place among the long ones, and when
    _waiting: dict[Callable[[], None], None] = field(default_factory=dict)

    def queue_for_room(self, wake: Callable[[], None]) -> float:
        """Have `wake` called in its turn when room is freed.

        Time alone frees room too, so this returns the seconds after which to look again anyway.
        """
        self._waiting[wake] = None
        patience = max(LOOK_AGAIN, len(self._waiting) / LOOKS_A_SECOND)
        return min(rest, patience) if (rest := self.rests_until - self.now()) > 0 else patience

    def may_start_old(self) -> bool:
        if not self.rest():
            return True
        now = self.now()
        is_running = any(slot.paced_since > now - LONGEST_REST for slot in self.slots)
        return not is_running and now >= self.rests_until

    def announce_room(self) -> None:
        """Wake the first few that wait. Waking hundreds for one place costs more than a batch."""
        for wake in list(islice(self._waiting, WOKEN_AT_ONCE)):
            del self._waiting[wake]
            wake()


class Share:
    """One source's use of the worker's capacity, and what it has learnt of the source's speed."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._slots: list[Slot] = []
        self._size: int | None = None
        self._is_quick = True
        self._refusal_pause = 0.0  # above 0 from a refusal until a transaction proves short
        self._refused_until = 0.0
        self._careful_for = 0
        self._leased_bytes = 0

    def room(self, batching: Batching, concurrency: int | None) -> int:
        """How many firings a transaction that starts now may have. 0 if none may start."""
        connections, all_open = self._capacity.connections, len(self._capacity.slots)
        if all_open >= max(2, connections - RESERVED):
            return 0
        if concurrency and len(self._slots) >= concurrency:
            return 0
        if self._refusal_pause:
            is_trying = not all(slot.is_long for slot in self._slots)
            may_try = not is_trying and self._capacity.now() >= self._refused_until
            may_start = self.may_run_long() or may_try
        elif self._size is None and self._slots and not batching.is_rows:  # it may be slow
            may_start = any(slot.is_long for slot in self._slots) and all_open < connections // 2
        elif sum(not slot.is_long for slot in self._slots) < batching.at_once:
            may_start = True
        else:
            may_start = not (self._is_quick or batching.is_rows) and all_open < connections // 2
        return self._batch_size(batching) if may_start else 0

    def may_start_large(self) -> bool:
        """One large batch for each worker of a fleet, and two for a worker that is alone."""
        capacity, now = self._capacity, self._capacity.now()
        large = [slot.share for slot in capacity.slots if slot.large_until > now]
        own = 1 if capacity.count_workers() > 1 else 2
        return len(large) < LARGE_AT_ONCE and large.count(self) < own

    def may_start_python(self) -> bool:
        capacity, now = self._capacity, self._capacity.now()
        is_free = now > capacity.in_turn_until
        return is_free or not any(slot.turn_until > now for slot in capacity.slots)

    def take_turn(self, slot: Slot) -> None:
        slot.turn_until = self._capacity.now() + LONGEST_TURN

    def end_turn(self, slot: Slot) -> None:
        slot.turn_until = 0
        if self._capacity.now() < self._capacity.in_turn_until:
            self._capacity.announce_room()

    def note_no_second_connection(self) -> None:
        self._capacity.in_turn_until = self._capacity.now() + IN_TURN_FOR

    def may_run_long(self) -> bool:
        """Half of the connections may be long, and a source that has none of them may go beyond."""
        connections = self._capacity.connections
        long = [slot.share for slot in self._capacity.slots if slot.is_long]
        beyond = 0 if self in long else connections - 2 * RESERVED
        may = len(long) < max(connections // 2, beyond)
        if not may:
            self._capacity.last_refused = self, self._capacity.now()
        return may

    @property
    def keeps_others_waiting(self) -> bool:
        """Whether another source has lately found no place for a long transaction."""
        refused, at = self._capacity.last_refused
        return refused not in {None, self} and at > self._capacity.now() - 1

    def open(
        self, batching: Batching, firings: int, *, is_backlog: bool = False, is_old: bool = False
    ) -> Slot:
        is_long = bool(self._refusal_pause) and self.may_run_long()
        slot = Slot(self, is_long=is_long, is_backlog=is_backlog)
        if is_old and self._capacity.rest():
            slot.paced_since = self._capacity.now()
        if batching.is_rows and firings >= LARGE:
            slot.large_until = self._capacity.now() + LARGE_FOR
        self._slots.append(slot)
        self._capacity.slots.append(slot)
        return slot

    def lengthen(self, slot: Slot) -> bool:
        """Ask for a transaction to go on for long. If this says no, it must be undone."""
        slot.is_long = slot.is_long or self.may_run_long()
        if not slot.is_long:
            slot.is_refused = True
            self._refusal_pause = min(2 * self._refusal_pause or LONG, LONGEST_REFUSAL)
            self._refused_until = self._capacity.now() + self._refusal_pause
        self._capacity.announce_room()
        return slot.is_long

    def commit(self, slot: Slot) -> None:
        """A commit waits for the disk, so the next large batch may have the core."""
        if slot.large_until:
            slot.large_until = 0
            self._capacity.announce_room()

    def close(self, slot: Slot) -> None:
        capacity = self._capacity
        if slot.paced_since:  # the fleet's workers share one turn between them
            cycle, now = (1 + capacity.rest()) * max(1, capacity.count_workers()), capacity.now()
            capacity.rests_until = now + min((cycle - 1) * (now - slot.paced_since), LONGEST_REST)
        self._slots.remove(slot)
        self._capacity.slots.remove(slot)
        self._capacity.announce_room()

    def observe(self, slot: Slot, firings: int, seconds: float) -> None:
        """Note how long a transaction's firings took. A refused one would have taken longer."""
        self._is_quick = seconds < QUICK_FIRING * (firings + 2)
        if not slot.is_refused and seconds <= max(LONG, self._allowed_for_round_trips):
            self._refusal_pause = 0.0
        self._careful_for -= firings

    def resize(self, batching: Batching, firings: int, seconds: float) -> None:
        """Shrink batches at once, and grow them no further than four times what has fitted.

        A transaction has a dozen round trips of its own. On a distant or busy server those alone
        miss the target, and shrinking a small batch would only make us fall behind.
        """
        size, per_second = self._batch_size(batching), firings / max(seconds, 1e-6)
        allowed = self._allowed_for_round_trips
        small = max(LARGE - 2, self._capacity.round_trip() / ROW_SECONDS)
        fits = int(max(per_second * batching.seconds, min(per_second * allowed, small)))
        self._size = min(size, fits) if fits < firings else max(size, min(fits + 1, 4 * firings))

    @property
    def _allowed_for_round_trips(self) -> float:
        return min(ROUND_TRIPS * self._capacity.round_trip(), LONGEST_TARGET)

    @property
    def fails_often(self) -> bool:
        """Whether a batch without savepoints would probably have to be undone."""
        return self._careful_for > 0

    @property
    def is_searching(self) -> bool:
        """Whether a batch of a backlog that has failures is under way, and will soon end."""
        running = any(slot.is_backlog and not slot.is_long for slot in self._slots)
        return running and self.fails_often

    def note_failure(self) -> None:
        self._careful_for = CAREFUL_FIRINGS

    def has_memory(self) -> bool:
        """Whether more leased firings may start. An action that has none running always may."""
        is_full = self._capacity.leased_bytes >= 3 * LEASED_BYTES
        return self._leased_bytes < (1 if is_full else LEASED_BYTES)

    def add_leased_bytes(self, size: int) -> None:
        self._leased_bytes += size
        self._capacity.leased_bytes += size

    def _batch_size(self, batching: Batching) -> int:
        size = batching.first if self._size is None else self._size
        return min(max(size, batching.least), batching.most)
