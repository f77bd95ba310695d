"""Instructions that met a lock, such as an application's long transaction on their timer."""

from collections.abc import Sequence

import asyncpg
import msgspec
from prometheus_client import Counter

from lapse_producer.intake import timers
from lapse_producer.intake.memory import Instruction
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Session, local_settings
from lapse_runtime.store import postponed_events as store
from lapse_runtime.store.postponed_events import Timer

AT_ONCE = 4_000
# Finding the few locked timers among many takes several tries, so each must give up quickly.
_SETTINGS = timers.SETTINGS + local_settings(lock_timeout="'2ms'")

COUNT = Counter("lapse_postponed_events", "Events whose batch met a lock.", ["definition"])

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Instruction).decode


async def add(session: Session, instructions: Sequence[Instruction]) -> None:
    await store.add(session, [(each.action, each.key, _encode(each)) for each in instructions])


async def keep_in_line(
    session: Session, instructions: Sequence[Instruction]
) -> Sequence[Instruction]:
    """Postpone those that would overtake a postponed one, and return the rest."""
    if not await store.has_any(session):
        return instructions
    actions = {each.action for each in instructions}
    waiting = await store.among(session, actions, [each.key for each in instructions])
    await add(session, [each for each in instructions if (each.action, each.key) in waiting])
    return [each for each in instructions if (each.action, each.key) not in waiting]


async def resume(node: Node) -> float | None:
    if not node.owns("postponed", needs_kafka=True):
        return None
    waiting = await store.next_up(node.db, AT_ONCE)
    untried = [timer for timer, tries in waiting.items() if not tries]
    tried = [timer for timer, tries in waiting.items() if tries]
    await _resume(node, untried)
    freed = await _resume(node, tried, most_locked=20)
    return 0 if len(untried) == AT_ONCE or freed else None


async def _resume(node: Node, waiting: list[Timer], most_locked: int = AT_ONCE) -> bool:
    """Halve the list until the locked ones stand alone. Return whether any was carried out."""
    parts, freed = [waiting] if waiting else [], False
    while parts and most_locked:
        part = parts.pop()
        if await _try(node, part):
            freed = True
        elif half := len(part) // 2:
            parts += [part[half:], part[:half]]
        else:
            most_locked -= 1
            await store.note_try(node.db, part[0])
    return freed


async def _try(node: Node, waiting: list[Timer]) -> bool:
    try:
        async with node.db.transaction() as session:
            await session.execute(_SETTINGS)
            instructions = list(map(_decode, await store.take(session, waiting)))
            await timers.carry_out(session, instructions, node.clock.micros())
    except asyncpg.PostgresError as error:
        if timers.is_held_up(error):
            return False
        raise
    return True
