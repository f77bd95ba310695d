"""Which events count: the rules for duplicates, and for events that overtake each other."""

from math import inf

import msgspec

REMEMBERED = 100  # of one timer's events, and of its firings


class Instruction(msgspec.Struct, array_like=True, gc=False):
    """What one event asks of one timer. These are stored, so the fields' order is a format."""

    action: str
    key: str
    stream: int  # the partition that it was read from
    stamp: int  # the record's timestamp
    id: int | None  # a hash of the event's identity
    at: int | None = None  # microseconds; None cancels
    # What may fire only once: `at`, or where a duplicate would have another `at`, the content.
    deadline: int = 0
    payload: str | None = None

    @property
    def trace(self) -> int:
        """What a copy of this event has in common with it."""
        return (self.stamp * 1_000_003 + self.deadline) % 2**64 if self.id is None else self.id


class Memory(msgspec.Struct, array_like=True, gc=False):
    """The last instruction that counted for a timer, and what came before. Stored too."""

    stream: int
    stamp: int
    at: int | None
    deadline: int
    traces: tuple[int, ...]
    fired: tuple[int, ...] = ()

    @classmethod
    def of(cls, first: Instruction) -> Memory:
        return cls(first.stream, first.stamp, first.at, first.deadline, (first.trace,))

    def may_fire_by(self, instant: int) -> bool:
        return self.at is not None and self.at <= instant and self.deadline not in self.fired

    def note_fired(self) -> None:
        self.fired = (*self.fired, self.deadline)[-REMEMBERED:]

    def admit(self, new: Instruction) -> bool:
        """Take note of an instruction, and say whether to carry it out."""
        if new.trace not in self.traces:
            self.traces = (*self.traces, new.trace)[-REMEMBERED:]
        elif new.id is not None or new.stamp < self.stamp:
            return False
        if self._has_overtaken(new) or self._is_repeated_by(new):
            return False
        self.stream, self.at, self.deadline = new.stream, new.at, new.deadline
        self.stamp = max(self.stamp, new.stamp)
        return True

    def _has_overtaken(self, new: Instruction) -> bool:
        """A partition has an order of its own, which is surer than publishers' clocks."""
        return new.stream != self.stream and _rank(new) < _rank(self)

    def _is_repeated_by(self, new: Instruction) -> bool:
        if new.at is None:
            return False
        return new.deadline in self.fired or new.deadline == self.deadline != new.at


def _rank(event: Instruction | Memory) -> tuple[int, float]:
    """In one millisecond, whatever fires later wins, so that the order of arrival cannot matter."""
    return event.stamp, inf if event.at is None else event.at
