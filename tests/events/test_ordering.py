"""The rules of docs/events.md, on one timer."""

import random

import pytest

from lapse_producer.intake.memory import Instruction, Memory

A, B, CANCEL, FIRES = 100, 200, None, "fires"


def event(at, stamp, stream=1, id=None, content=None):
    return Instruction("a", "k", stream, stamp, id, at, content or at or 0)


def outcome(*happenings):
    """The times at which the timer fired, and the one that it now waits for."""
    memory, waiting, fired = None, None, []
    for each in happenings:
        if each is FIRES:
            if waiting:
                memory.note_fired()
                fired, waiting = [*fired, waiting], None
        elif not memory:
            memory, waiting = Memory.of(each), each.at
        elif memory.admit(each):
            waiting = each.at
    return fired, waiting


CASES = {
    "a duplicate does not fire again": ([event(A, 1), FIRES, event(A, 2)], [A], None),
    "nor does a new event for that time": (
        [event(A, 1, id=1), FIRES, event(A, 2, id=2)],
        [A],
        None,
    ),
    "nor after a move": ([event(A, 1), FIRES, event(B, 2), event(A, 3)], [A], B),
    "a new time sets it again": ([event(A, 1), FIRES, event(B, 2)], [A], B),
    "set, cancel, the same set": ([event(A, 1), event(CANCEL, 1), event(A, 1)], [], A),
    "there and back": ([event(A, 1), event(B, 1), event(A, 1)], [], A),
    "an id exposes a late set": (
        [event(A, 1, id=1), event(CANCEL, 2), event(A, 3, id=1)],
        [],
        None,
    ),
    "and a late cancel": ([event(CANCEL, 1, id=1), event(A, 2), event(CANCEL, 3, id=1)], [], A),
    "so does an old timestamp": ([event(A, 1), event(CANCEL, 2), event(A, 1)], [], None),
    "a partition's order beats clocks": ([event(A, 9), event(CANCEL, 1)], [], None),
    "a cancel may overtake": ([event(CANCEL, 2, stream=2), event(A, 1)], [], None),
    "an old cancel spares a newer set": ([event(A, 2), event(CANCEL, 1, stream=2)], [], A),
    "a cancel wins a tie": ([event(CANCEL, 1, stream=2), event(A, 1)], [], None),
    "after: a copy moves nothing": ([event(A, 1, content=7), event(B, 2, content=7)], [], A),
    "after: nor fires": ([event(A, 1, content=7), FIRES, event(B, 2, content=7)], [A], None),
    "after: another event moves it": ([event(A, 1, content=7), event(B, 2, content=8)], [], B),
    "after: set, cancel, the same set": (
        [event(A, 1, content=7), event(CANCEL, 2), event(B, 3, content=7)],
        [],
        B,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_stated_rules_hold(case):
    happenings, *expected = CASES[case]
    assert list(outcome(*happenings)) == expected


def test_the_order_in_which_partitions_are_read_does_not_matter():
    rng = random.Random(3)
    for _ in range(500):
        events = [event(rng.choice([A, B, CANCEL]), rng.randrange(3), n) for n in range(5)]
        assert outcome(*events) == outcome(*rng.sample(events, len(events)))


def test_no_mixture_of_copies_fires_a_time_twice():
    rng = random.Random(4)
    for _ in range(500):
        happenings = [
            event(rng.choice([A, B, CANCEL]), stamp + rng.randrange(5), rng.randrange(2))
            if rng.random() < 0.7
            else FIRES
            for stamp in range(30)
        ]
        fired, _ = outcome(*happenings)
        assert len(fired) == len(set(fired))
