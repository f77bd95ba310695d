"""Which offsets may be committed: only those before the first unfinished message."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial

from lapse_runtime.channel import Finished


class Offsets:
    """For one assignment. What finishes after a rebalance changes only a discarded instance."""

    def __init__(self) -> None:
        self._unfinished: dict[Hashable, set[int]] = defaultdict(set)
        self._next: dict[Hashable, int] = {}

    def begin(self, partition: Hashable, offset: int) -> Finished:
        if offset < self._next.get(partition, 0):  # the topic was recreated, or rewound
            self._unfinished[partition] = set()
        self._next[partition] = offset + 1
        self._unfinished[partition].add(offset)
        return partial(self._unfinished[partition].discard, offset)

    def committable(self) -> dict[Hashable, int]:
        return {
            partition: min(self._unfinished[partition], default=following)
            for partition, following in self._next.items()
        }
