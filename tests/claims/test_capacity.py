"""The capacity policy, with no servers and no real clock."""

import random
from functools import partial

import pytest

from lapse_worker.dispatch.capacity import LARGE, LARGE_AT_ONCE, LARGE_FOR, Capacity, Share
from lapse_worker.effects import Batching

ROWS = Batching(least=20, first=500, most=4_000, seconds=0.025, is_rows=True)
HANDLER = Batching(most=1_000, at_once=3)


@pytest.mark.parametrize("connections", [3, 7, 19, 99])
@pytest.mark.parametrize("seed", range(3))
def test_slow_sources_never_take_the_room_of_quick_ones_or_of_lapse(connections, seed):
    chance, capacity = random.Random(seed), Capacity(connections, lambda: 1)
    shares, short = [Share(capacity) for _ in range(chance.randint(1, 120))], []
    for _ in range(2_000):
        share = chance.choice(shares)
        if share.room(HANDLER, None):
            short.append((share, share.open(HANDLER, 1)))
        if short and chance.random() < 0.5:  # it turns out to be slow, and never ends
            share, slot = short.pop(chance.randrange(len(short)))
            if not share.lengthen(slot):
                share.close(slot)
        assert len(capacity.slots) < connections
    for share, slot in short:
        if not share.lengthen(slot):
            share.close(slot)
    assert capacity.slots and Share(capacity).room(ROWS, None)


def test_a_source_with_no_long_transaction_may_have_one_though_another_has_half():
    capacity = Capacity(19, lambda: 1)
    greedy, modest = Share(capacity), Share(capacity)
    while greedy.lengthen(slot := greedy.open(HANDLER, 1)):
        pass
    greedy.close(slot)
    assert len(capacity.slots) == 9 and not greedy.room(HANDLER, None)
    assert modest.lengthen(modest.open(HANDLER, 1))


def crowded_by_long_ones(clock):
    capacity = Capacity(19, lambda: 1, now=lambda: clock[0])
    for _ in range(13):
        share = Share(capacity)
        slot = share.open(HANDLER, 1)
        assert share.lengthen(slot)
    return Share(capacity), lambda: share.close(slot)


def be_refused(share):
    slot = share.open(HANDLER, 1)
    assert not share.lengthen(slot)
    share.observe(slot, 1, 0.25)
    share.close(slot)


def test_a_source_with_no_place_for_a_long_run_tries_ever_less_often_until_there_is_one():
    clock, tried_at = [0], []
    share, free_a_place = crowded_by_long_ones(clock)
    for clock[0] in range(120):
        if share.room(HANDLER, None):
            tried_at.append(clock[0])
            be_refused(share)
    assert tried_at == [0, 1, 2, 4, 7, 12, 22, 42, 72, 102]

    free_a_place()
    assert share.room(HANDLER, None) and share.open(HANDLER, 1).is_long


def test_a_source_that_was_slow_only_once_needs_no_place_among_the_long_ones():
    clock = [0]
    share, _ = crowded_by_long_ones(clock)
    be_refused(share)
    assert not share.room(HANDLER, None)

    clock[0] = 1
    slot = share.open(HANDLER, share.room(HANDLER, None))
    assert not slot.is_long and not share.room(HANDLER, None)
    share.observe(slot, 1, 0.001)
    share.resize(HANDLER, 1, 0.001)
    assert share.room(HANDLER, None)


def test_python_code_starts_in_turn_for_a_while_after_a_claim_found_no_second_connection():
    clock = [1]
    share = Share(Capacity(19, lambda: 1, now=lambda: clock[0]))
    share.take_turn(slot := share.open(HANDLER, 1))
    assert share.may_start_python()

    share.note_no_second_connection()
    assert not share.may_start_python()
    share.end_turn(slot)
    assert share.may_start_python()

    share.take_turn(slot)
    clock[0] = 3  # it has stalled
    assert share.may_start_python()
    clock[0] = 32
    share.take_turn(slot)
    assert share.may_start_python()


def test_many_new_sources_that_turn_out_slow_take_one_connection_each():
    capacity = Capacity(19, lambda: 1)
    shares = [Share(capacity) for _ in range(10)]
    slots = [share.open(HANDLER, share.room(HANDLER, None)) for share in shares]
    assert not any(share.room(HANDLER, None) for share in shares)
    assert all(share.lengthen(slot) for share, slot in zip(shares, slots, strict=True))
    assert not any(share.room(HANDLER, None) for share in shares)

    for share, slot in zip(shares[2:], slots[2:], strict=True):
        share.close(slot)
    assert shares[0].room(HANDLER, None)


def test_batches_grow_by_steps_and_shrink_at_once():
    share, sizes = Share(Capacity(19, lambda: 1)), []
    for each in [1e-4] * 6 + [1e-2] * 2:
        sizes.append(size := share.room(HANDLER, None))
        share.resize(HANDLER, size, size * each)
    assert sizes[:5] == [1, 4, 16, 64, 256] and sizes[5] in {500, 501} and sizes[-1] in {4, 5}


@pytest.mark.parametrize("batching", [ROWS, HANDLER])
@pytest.mark.parametrize(
    ("round_trip", "sizes"), [(0.005, range(LARGE - 2, LARGE)), (0.03, range(600, 603))]
)
def test_round_trips_that_miss_the_target_do_not_keep_batches_tiny(batching, round_trip, sizes):
    share = Share(Capacity(19, lambda: 1, round_trip=lambda: round_trip))
    for _ in range(20):
        size = share.room(batching, None)
        share.resize(batching, size, 8 * round_trip + size * 1e-4)
    assert share.room(batching, None) in sizes


def test_observing_a_slow_transaction_leaves_the_size_of_batches_alone():
    share = Share(Capacity(19, lambda: 1))
    share.observe(share.open(ROWS, 60), 60, 0.1)
    assert share.room(ROWS, None) == ROWS.first


def test_few_large_batches_run_at_once_and_one_that_stalls_or_commits_does_not_count():
    now, workers, woken = 1.0, 1, []
    capacity = Capacity(19, lambda: workers, lambda: now)
    shares = [Share(capacity) for _ in range(LARGE_AT_ONCE + 1)]
    slots = [share.open(ROWS, LARGE) for share in shares[:-1]]
    assert not shares[-1].may_start_large()

    capacity.queue_for_room(lambda: woken.append("first"))
    capacity.queue_for_room(lambda: woken.append("second"))
    shares[0].commit(slots[0])
    assert woken == ["first", "second"] and shares[1].may_start_large()
    workers = 3
    assert not shares[1].may_start_large()
    now += 2 * LARGE_FOR
    assert shares[1].may_start_large()


def test_freed_room_wakes_a_few_of_many_waiting_sources_and_each_in_its_turn():
    capacity, woken = Capacity(19, lambda: 1), []
    patience = [capacity.queue_for_room(partial(woken.append, place)) for place in range(200)]
    capacity.announce_room()
    assert woken == [0, 1, 2, 3] and patience[0] == 0.05 and patience[-1] == 0.4
    for _ in range(49):
        capacity.announce_room()
    assert woken == list(range(200))


def test_a_source_is_searching_only_while_a_short_batch_of_failing_backlog_runs():
    share = Share(Capacity(19, lambda: 1))
    share.open(ROWS, 60)
    share.note_failure()
    assert not share.is_searching
    slot = share.open(ROWS, 60, is_backlog=True)
    assert share.is_searching
    assert share.lengthen(slot) and not share.is_searching


def test_an_action_stays_careful_for_as_long_as_it_fails_often():
    share = Share(Capacity(19, lambda: 1))
    share.note_failure()
    share.observe(slot := share.open(HANDLER, 60), 60, 0.01)
    assert share.fails_often
    share.observe(slot, 500, 0.01)
    assert not share.fails_often
