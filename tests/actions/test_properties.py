"""The time rules, the hold and back-off, on seeded random cases and with no servers."""

import random
from datetime import UTC, datetime, timedelta
from itertools import count, islice, pairwise, takewhile

import pytest

from lapse_producer.planner import PLAN_AHEAD, plan
from lapse_runtime.store import leases
from lapse_runtime.store.claims import Claim
from lapse_schemas import limits, triggers
from lapse_schemas.definitions import Action, Schedule
from lapse_worker.dispatch.due_queue import DueQueue, QueuedBatch
from lapse_worker.sources.overlap import LastRun, Waiting, take_turn

START = datetime(2030, 3, 10, 6, tzinfo=UTC)  # an hour before New York's clocks change
SECOND = timedelta(seconds=1)
TRIGGERS = [
    {"every": "700ms"},
    {"every": "7s"},
    {"every": "1h"},
    {"cron": "*/5 * * * * *"},
    {"cron": ["*/2 * * * *", "*/3 * * * *"]},
    {"cron": "30 2 * * *", "zone": "America/New_York"},
]


@pytest.fixture(params=range(4))
def chance(request):
    return random.Random(request.param)


def schedule_of(**fields):
    return Schedule.parse({"action": "a", **fields})


def count_fresh(queue, now):
    return next(n for n in count() if not queue.has_fresh(now, n + 1))


def all_slots(schedule, anchor, until):
    return list(takewhile(lambda slot: slot <= until, triggers.slots(schedule, anchor)))


def test_planning_in_steps_gives_each_slot_once_and_drops_only_what_cannot_run(chance):
    for _ in range(25):
        fields = chance.choice(TRIGGERS) | {"missed": chance.choice(["once", "all", "skip"])}
        fields["grace"] = chance.choice(["1s", "1m", "10m"])
        if chance.random() < 0.3:
            fields["ends_at"] = START + chance.randint(3600, 5000) * SECOND
        schedule, now = schedule_of(**fields), START
        next_at = triggers.first_slot(schedule, now, is_new=True)
        while next_at and now < START + 5000 * SECOND:
            now += chance.choice([0.2, 3, 100, 2000]) * chance.random() * SECOND
            owed = all_slots(schedule, next_at, now + PLAN_AHEAD)
            missed = [slot for slot in owed if slot < now - schedule.grace]
            kept = missed[-(limits.MISSED_FIRINGS if schedule.missed == "all" else 1) :]
            planned = plan(schedule, next_at, now)
            assert planned.slots == kept + owed[len(missed) :]
            assert planned.dropped_before == (kept[0] if kept != missed else None)
            following = islice(triggers.slots(schedule, next_at), len(owed), None)
            assert planned.next_at == next(following, None)
            next_at = planned.next_at


def test_a_decade_of_outage_is_not_walked_through():
    now = START + timedelta(days=3650)
    for trigger in ({"every": "1s"}, {"cron": "* * * * * *"}):
        planned = plan(schedule_of(missed="all", **trigger), START, now)
        assert planned.slots[0] == now - (60 + 1000) * SECOND


def test_a_first_slot_respects_every_bound(chance):
    for _ in range(200):
        starts_at = START + chance.randint(-5000, 5000) * SECOND
        schedule = schedule_of(
            **chance.choice([*TRIGGERS, {"delay": "5s"}]),
            initial_delay=chance.choice(["0s", "90s"]),
            starts_at=starts_at,
        )
        is_new = chance.random() < 0.5
        earliest = max(starts_at, START + schedule.initial_delay * is_new)
        first = triggers.first_slot(schedule, START, is_new=is_new)
        assert first >= earliest
        if schedule.every:
            assert not (first - starts_at) % schedule.every
            assert first - schedule.every < earliest
        assert first <= triggers.with_jitter(schedule.model_copy(update={"jitter": SECOND}), first)


def test_an_edit_does_not_run_an_interval_schedule_at_once():
    for trigger in ("every", "delay"):
        schedule = schedule_of(**{trigger: "5s"})
        assert triggers.first_slot(schedule, START, is_new=True) == START
        assert triggers.first_slot(schedule, START, is_new=False) == START + 5 * SECOND


@pytest.mark.parametrize("overlap", ["skip", "queue"])
def test_overlap_does_not_depend_on_when_workers_look(chance, overlap):
    schedule = schedule_of(every="1s", overlap=overlap, grace="1h")
    for _ in range(30):
        waiting = [Waiting(n, START + n * SECOND, 1, 1) for n in range(40)]
        times = {slot.id: slot.run_at for slot in waiting}
        runs, skipped, queued, now = {}, set(), None, START
        started = ends = None
        while waiting:
            now += chance.choice([0.05, 0.6, 4]) * chance.random() * SECOND
            is_running = bool(ends and now < ends)
            last = LastRun(started, None if is_running else ends, is_running, queued)
            turn = take_turn(schedule, 1, [w for w in waiting if w.run_at <= now], last, now)
            queued = turn.queued
            skipped |= turn.passed_over.keys()
            for slot in turn.run:
                runs[slot] = started, ends = now, now + chance.uniform(0.1, 3.5) * SECOND
            waiting = [w for w in waiting if w.id not in skipped and w.id not in runs]

        assert list(runs) == sorted(runs)
        assert all(a[1] <= b[0] for a, b in pairwise(runs.values()))
        met = [[n for n, at in times.items() if start <= at < end] for start, end in runs.values()]
        if overlap == "skip":
            assert skipped == {n for slots in met for n in slots}
        else:
            assert skipped <= {n for slots in met for n in slots}
            assert skipped >= {n for slots in met for n in slots[1:]}


@pytest.mark.parametrize(
    ("took_ms", "third", "followers"),
    [
        (0, (1, 1), range(1, 21)),
        (10, (1, 1), range(1, 11)),
        (60, (1, 1), [1]),
        (101, (1, 1), []),
        (None, (1, 1), []),
        (0, (1, 2), [1]),  # a retry
        (0, (None, 1), [1]),  # run now
    ],
)
def test_only_slots_behind_brief_runs_follow_in_one_transaction(took_ms, third, followers):
    waiting = [Waiting(n, START + n * SECOND, *(third if n == 2 else (1, 1))) for n in range(40)]
    before = START - SECOND
    last = LastRun() if took_ms is None else LastRun(before, before + took_ms * SECOND / 1000)
    turn = take_turn(schedule_of(every="1s"), 1, waiting, last, START + 40 * SECOND)
    assert (turn.run, turn.followers) == ([0], list(followers))


def test_round_trips_to_a_distant_server_do_not_make_a_run_slow():
    last = LastRun(START, START + 0.13 * SECOND)
    assert last.was_slow and not last._replace(overhead=0.12 * SECOND).was_slow


def test_only_first_attempts_beyond_grace_are_missed_and_old_plans_never_run(chance):
    for _ in range(300):
        missed = chance.choice(["once", "all", "skip"])
        schedule = schedule_of(every="1s", overlap="allow", missed=missed)
        due = [
            Waiting(
                n, START - ago * SECOND, chance.choice([2, 2, 2, 1, None]), chance.randint(1, 2)
            )
            for n, ago in enumerate(sorted(chance.sample(range(150), 12), reverse=True))
        ]
        turn = take_turn(schedule, 2, due, LastRun(), START)
        late = [
            w.id for w in due if (w.plan, w.attempt) == (2, 1) and w.run_at < START - 60 * SECOND
        ]
        expected = dict.fromkeys({"once": late[:-1], "all": [], "skip": late}[missed], "missed")
        expected |= {w.id: "skipped" for w in due if w.plan == 1}
        assert {id: outcome for id, (outcome, _) in turn.passed_over.items()} == expected
        assert turn.run == [w.id for w in due if w.id not in expected]
        assert not take_turn(None, None, due, LastRun(), START).run


def test_the_hold_gives_out_each_key_once_never_early_and_finishes_a_batch_last(chance):
    for _ in range(40):
        hold, dues, batches, finished, done = DueQueue(), {}, [], [], []

        def finish(batch, batches=batches, finished=finished, done=done):
            assert set(batches[batch]) <= set(done)
            finished.append(batch)

        for batch in range(8):
            keys = [f"{batch}-{n}" for n in range(chance.randint(1, 20))]
            times = sorted(chance.randrange(100) for _ in chance.choice([keys, keys[:1]]))
            dues |= zip(keys, times * len(keys), strict=False)
            batches.append(keys)
            lane = chance.choice(["fresh", "crowd", "backlog"])
            hold.add(
                QueuedBatch(
                    lane, keys.copy, times, lambda batch=batch, finish=finish: finish(batch)
                )
            )

        now, under_way = 0, []
        while hold.next_due is not None or under_way:
            now += chance.randrange(3)
            fresh = count_fresh(hold, now)
            chunk = hold.take(now, limit := chance.randint(1, 15))
            assert count_fresh(hold, now) == fresh - len(chunk.keys) * (chunk.lane == "fresh")
            assert len(chunk.keys) <= limit
            assert all(dues[key] <= now for key in chunk.keys)
            under_way += [chunk] if chunk.keys else []
            if under_way and chance.random() < 0.7:
                chunk = under_way.pop(chance.randrange(len(under_way)))
                again = [key for key in chunk.keys if chance.random() < 0.2]
                hold.put_back(chunk, again, chance.choice([None, 1, 3]))
                done += [key for key in chunk.keys if key not in again]
                chunk.release()
        assert sorted(done) == sorted(dues)
        assert sorted(finished) == list(range(8))


def test_the_default_back_off_rides_out_an_hour():
    pauses = list(takewhile(bool, map(Action().pause_after, range(1, 100))))
    assert sum(pauses, timedelta()) > timedelta(hours=1)
    assert pauses[0] < 2 * SECOND and max(pauses) <= 330 * SECOND


def test_three_times_five_seconds_apart():
    action = Action.parse({"retries": 3, "backoff": "5s"})
    assert list(map(action.pause_after, [1, 2, 3, 4])) == [5 * SECOND] * 3 + [None]


def test_firings_that_keep_being_interrupted_are_spread_out_and_at_last_parked():
    def interrupt(attempt):
        claim = Claim(1, "", "k", START, "{}", "timer", "a", attempt)
        return leases.interrupted(claim, 0, 0, "It died.")

    assert not interrupt(1).retry_in
    assert len({interrupt(4).retry_in for _ in range(10)}) > 1
    assert [interrupt(attempt).outcome for attempt in (9, 10)] == ["interrupted", "parked"]
