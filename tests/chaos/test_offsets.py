"""Offsets against a model that remembers every message."""

from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from lapse_runtime.channel.offsets import Offsets

PARTITIONS = st.sampled_from("abc")


@dataclass
class Message:
    offset: int
    finish: object
    is_finished: bool = False


class Reading(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.offsets = Offsets()
        self.current = {}  # by partition: what was read since it was last assigned or rewound
        self.ever = []

    def begin(self, partition, offset):
        self.ever.append(Message(offset, self.offsets.begin(partition, offset)))
        self.current.setdefault(partition, []).append(self.ever[-1])

    @rule(partition=PARTITIONS, gap=st.integers(0, 2))
    def read_on(self, partition, gap):
        read = self.current.get(partition)
        self.begin(partition, (read[-1].offset + 1 if read else 0) + gap)

    @rule(partition=PARTITIONS, back=st.integers(0, 3))
    def rewind(self, partition, back):
        if read := self.current.pop(partition, None):
            self.begin(partition, max(0, read[-1].offset - back))

    @rule(kept=st.sets(PARTITIONS))
    def rebalance(self, kept):
        self.offsets.keep_only(kept)
        self.current = {name: read for name, read in self.current.items() if name in kept}

    @precondition(lambda self: self.ever)
    @rule(data=st.data())
    def finish_any_message_however_old(self, data):
        message = self.ever[data.draw(st.integers(0, len(self.ever) - 1))]
        message.finish()
        message.is_finished = True

    @invariant()
    def commits_up_to_the_first_unfinished_message_and_no_further(self):
        assert self.offsets.committable() == {
            name: next((each.offset for each in read if not each.is_finished), read[-1].offset + 1)
            for name, read in self.current.items()
        }

    @invariant()
    def goes_on_after_the_last_message_read(self):
        assert self.offsets.following == {
            name: read[-1].offset + 1 for name, read in self.current.items()
        }


TestReading = Reading.TestCase
TestReading.settings = settings(max_examples=100, derandomize=True, deadline=None, database=None)
