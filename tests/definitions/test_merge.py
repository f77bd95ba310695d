"""The three-way merge of the file as it was, the file as it is, and edits by hand."""

import random

from lapse.operations.definitions.change import Stored
from lapse.operations.definitions.merge import merge
from lapse_schemas.definitions import Schedule

CHOICES = {
    "action": ["a", "b", "c"],
    "group": [None, "x", "y"],
    "payload": [None, {"n": 1}, {"n": True}],  # equal in Python, and not in JSON
    "enabled": [None, False],
}
TRIGGERS = [{"cron": "0 * * * *"}, {"cron": "5 * * * *"}, {"every": "5s"}, {"delay": "5s"}]


def edited(chance, fields):
    edits = {name: chance.choice(some) for name, some in CHOICES.items() if chance.random() < 0.4}
    return {name: value for name, value in (fields | edits).items() if value is not None}


def test_each_field_follows_the_side_that_changed_it():
    chance = random.Random(4)
    for _ in range(1_000):
        base = edited(chance, {"action": "a", "every": "5s"})
        live, in_file = edited(chance, base), edited(chance, base)
        prefer = chance.choice([None, "file", "console"])
        merged = merge(Stored(live, base), in_file, prefer, Schedule)
        for name in CHOICES:
            was, by_hand, by_file = (repr(side.get(name)) for side in (base, live, in_file))
            clashes = len({was, by_hand, by_file}) == 3
            file_wins = prefer == "file" if clashes else by_file != was
            assert repr(merged.fields.get(name)) == (by_file if file_wins else by_hand)
            assert (name in merged.conflicts) == (clashes and not prefer)


def test_a_merge_is_valid_keeps_a_pause_and_is_settled_by_applying_it():
    chance = random.Random(5)
    for _ in range(1_000):
        base = {"action": "a"}
        live, in_file = edited(chance, base) | {"enabled": False}, edited(chance, base)
        base, live, in_file = (side | chance.choice(TRIGGERS) for side in (base, live, in_file))
        prefer = chance.choice([None, "file", "console"])
        merged = merge(Stored(live, chance.choice([base, None])), in_file, prefer, Schedule)
        assert not (prefer and merged.conflicts)
        assert not Schedule.parse(merged.fields).enabled
        again = merge(Stored(merged.fields, in_file), in_file, None, Schedule)
        assert (again.fields, again.conflicts) == (merged.fields, [])
