"""Records that cannot be used. Their letters go through a table, so that none is lost and a topic
that refuses them stops nothing."""

import asyncio
from collections.abc import Sequence

from aiokafka.errors import KafkaError
from prometheus_client import Counter

from lapse_producer.intake.refusal import Refused
from lapse_runtime import kafka
from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import Throttle, log
from lapse_runtime.postgres import errors
from lapse_runtime.store import dead_letters as store
from lapse_schemas import limits
from lapse_schemas.definitions import Ref
from lapse_schemas.messages import DeadLetter, Record

QUOTED_BYTES = 64 * 1024
AT_ONCE = 200

DEAD_LETTERS = Counter("lapse_dead_letters", "Records that could not be used.", ["topic", "reason"])

_throttle = Throttle()


def quote(content: bytes | None, most: int) -> str | None:
    return None if content is None else content[:most].decode(errors="backslashreplace")


def letter(definition: Ref, record: Record, refused: Refused) -> DeadLetter:
    return DeadLetter(
        reason=refused.reason,
        detail=str(refused),
        definition=str(definition),
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        timestamp=record.timestamp,
        key=quote(record.key, limits.KEY_BYTES),
        value=quote(record.value, QUOTED_BYTES),
        truncated=len(record.value or b"") > QUOTED_BYTES,
    )


def count(letters: Sequence[DeadLetter]) -> None:
    for each in letters:
        DEAD_LETTERS.labels(each.topic, each.reason).inc()
        if _throttle.allows((each.definition, each.reason)):
            origin = {"topic": each.topic, "partition": each.partition, "offset": each.offset}
            log.warning("dead letter", definition=each.definition, reason=each.reason, **origin)


async def prune(node: Node) -> float:
    """Past the memory of their timers, a replay could undo a later event."""
    window = node.settings.event_memory
    if node.owns("dead letters", needs_kafka=True):
        await store.prune(node.db, window)
    return min(60, max(1, window.total_seconds() / 50))


async def forward(node: Node) -> None:
    if not node.owns("dead letters", needs_kafka=True) or not (
        rows := await store.unsent(node.db, AT_ONCE)
    ):
        return
    topic = node.settings.topic("dead-letters")
    try:
        async with kafka.producer(node.settings) as producer:
            while rows:
                sent = {id: await producer.send(topic, message) for id, message in rows.items()}
                await asyncio.wait(sent.values())
                taken = [id for id, outcome in sent.items() if not outcome.exception()]
                await store.note_sent(node.db, taken)
                await asyncio.gather(*sent.values())  # raises for those that stay
                rows = await store.unsent(node.db, AT_ONCE)
    except KafkaError as error:
        problem = f"Dead letters wait in PostgreSQL: {errors.error_text(error)}"
        node.broken.report(topic, "forwarding", problem)
    else:
        node.broken.clear(topic, "forwarding")
