"""Which offsets may be committed: only those before the first unfinished message."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import partial

from lapse_runtime.channel import Finished


class Offsets:
    """A message that finishes after its partition was lost or rewound changes nothing."""

    def __init__(self) -> None:
        self.following: dict[Hashable, int] = {}  # where each partition's reading goes on
        self._unfinished: dict[Hashable, set[int]] = defaultdict(set)

    def begin(self, partition: Hashable, offset: int) -> Finished:
        if offset < self.following.get(partition, 0):  # the topic was recreated, or rewound
            del self._unfinished[partition]
        self.following[partition] = offset + 1
        self._unfinished[partition].add(offset)
        return partial(self._unfinished[partition].discard, offset)

    def keep_only(self, partitions: Collection[Hashable]) -> None:
        for lost in self.following.keys() - partitions:
            del self.following[lost], self._unfinished[lost]

    def committable(self) -> dict[Hashable, int]:
        return {
            partition: min(self._unfinished[partition], default=following)
            for partition, following in self.following.items()
        }
