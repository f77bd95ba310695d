"""Finding out up to what time each topic has been read, so that timers can wait for their events.

One producer notes where the partitions end, several times a second. Once the stored offsets have
reached such a note, everything that was published before it has been read. So an idle partition
holds nothing up, and neither publishers' clocks nor a rebalance of the readers matter.
"""

import asyncio
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from aiokafka.admin import AIOKafkaAdminClient

from lapse_runtime import kafka
from lapse_runtime.fleet.node import Node
from lapse_runtime.kafka import topics
from lapse_runtime.kafka.topics import Topic
from lapse_runtime.postgres import errors
from lapse_runtime.store import event_waits
from lapse_runtime.store.event_waits import AwaitedFeed, Progress

# Two intervals, and the time to write a batch, must fit in the two seconds that
# `lapse.awaited_feed` lets reading be behind.
INTERVAL = 0.3
LEADER_PATIENCE = 0.7
MOST_NOTES = 100


class Note(NamedTuple):
    at: datetime
    topic_id: UUID | None
    ends: dict[int, int]  # by partition

    def unread(self, feed: AwaitedFeed) -> int:
        offsets = feed.offsets if self.topic_id in {None, feed.topic_id} else {}
        return sum(max(0, end - offsets.get(each, 0)) for each, end in self.ends.items())


class Notes:
    """One feed's notes that reading has not reached yet, oldest first."""

    def __init__(self) -> None:
        self._open: list[Note] = []

    def add(self, note: Note) -> None:
        if len(self._open) >= MOST_NOTES:
            del self._open[1::2]
        self._open.append(note)

    def take_reached(self, feed: AwaitedFeed) -> datetime | None:
        for place, note in reversed(list(enumerate(self._open))):
            if not note.unread(feed):
                del self._open[: place + 1]
                return note.at
        return None


class ProgressWatch:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._notes: dict[int, Notes] = defaultdict(Notes)

    def _is_wanted(self) -> bool:
        node = self._node
        return has_events(node) and node.owns("event progress", needs_kafka=True)

    async def run_once(self) -> None:
        if not self._is_wanted():
            return
        try:
            async with kafka.admin(self._node.settings) as client:
                while self._is_wanted():
                    await self._look(client)
                    await asyncio.sleep(INTERVAL)
        except Exception as error:
            obstacle = f"Kafka cannot be asked ({errors.error_text(error).rstrip('.')})"
            await event_waits.note_obstacle(self._node.db, obstacle)
            raise

    async def _look(self, client: AIOKafkaAdminClient) -> None:
        now, feeds = await event_waits.awaited_feeds(self._node.db)
        names = {feed.topic for feed in feeds}
        described = await asyncio.wait_for(
            topics.describe_each(client, names), kafka.REQUEST_TIMEOUT / 2
        )
        visible = {name: each for name, each in described.items() if isinstance(each, Topic)}
        ends: dict[str, dict[int, int]] = defaultdict(dict)
        for each, end in (await topics.high_watermarks(client, visible, LEADER_PATIENCE)).items():
            ends[each.topic][each.partition] = end
        self._notes = {feed.id: self._notes.get(feed.id) or Notes() for feed in feeds}
        found = []
        for feed in feeds:
            notes, topic = self._notes[feed.id], described.get(feed.topic, Topic(None, 0, {}))
            if not isinstance(topic, Topic):
                obstacle = f"Kafka refuses the topic ({type(topic).__name__})"
            elif len(ends[feed.topic]) < topic.partitions:
                obstacle = "a partition's leader does not answer"
            else:  # a topic that does not exist has no partitions, and so nothing unread
                notes.add(note := Note(now, topic.id, ends[feed.topic]))
                obstacle = f"up to {note.unread(feed):,} records are unread"
            found.append(Progress(feed.id, notes.take_reached(feed), obstacle))
        await event_waits.note_progress(self._node.db, found)


def has_events(node: Node) -> bool:
    return any(ref.kind in {"commands", "subscription"} for ref in node.catalog.definitions)
