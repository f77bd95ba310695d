"""Instructions that met a lock, such as an application's long transaction on their timer."""

from collections.abc import Sequence

import asyncpg
import msgspec
from prometheus_client import Counter

from lapse_producer.intake import timers
from lapse_producer.intake.memory import Instruction
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Session, local_settings

AT_ONCE = 4_000
# Finding the few locked timers among many takes several tries, so each must give up quickly.
_SETTINGS = timers.SETTINGS + local_settings(lock_timeout="'2ms'")

COUNT = Counter("lapse_postponed_events", "Events whose batch met a lock.", ["definition"])

_ADD = """
INSERT INTO lapse.postponed (action, key, instruction)
SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[])
"""
# Those that were never found locked go first, and the others take turns, a few in each pass.
_NEXT = f"""
SELECT action, key, max(tries) FROM lapse.postponed WHERE action IN (TABLE lapse.action)
GROUP BY action, key ORDER BY max(tries), min(id) LIMIT {AT_ONCE}
"""
_TAKE = """
WITH taken AS (
    DELETE FROM lapse.postponed WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM unnest($1::text[], $2::text[]) AS given (action, key), LATERAL (
            SELECT ctid FROM lapse.postponed WHERE action = given.action AND key = given.key
            FOR UPDATE
        ) found
    )) RETURNING id, instruction
) SELECT instruction FROM taken ORDER BY id
"""
_ANY = "SELECT action FROM lapse.postponed ORDER BY action LIMIT 1"
_AMONG = "SELECT action, key FROM lapse.postponed WHERE action = ANY ($1) AND key = ANY ($2)"
_NOTE_TRY = "UPDATE lapse.postponed SET tries = tries + 1 WHERE action = $1 AND key = $2"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Instruction).decode

Timer = tuple[str, str]  # action and key


async def add(session: Session, instructions: Sequence[Instruction]) -> None:
    if instructions:
        rows = [(each.action, each.key, _encode(each)) for each in instructions]
        await session.execute(_ADD, *zip(*rows, strict=True))


async def keep_in_line(
    session: Session, instructions: Sequence[Instruction]
) -> Sequence[Instruction]:
    """Postpone those that would overtake a postponed one, and return the rest."""
    if not await session.fetchval(_ANY):
        return instructions
    # A plan kept from when the table was small may read all of an action's rows.
    await session.execute(local_settings(plan_cache_mode="force_custom_plan"))
    keys = [each.key for each in instructions]
    actions = list({each.action for each in instructions})
    waiting = set(map(tuple, await session.fetch(_AMONG, actions, keys)))
    await add(session, [each for each in instructions if (each.action, each.key) in waiting])
    return [each for each in instructions if (each.action, each.key) not in waiting]


async def resume(node: Node) -> float | None:
    if not node.owns("postponed"):
        return None
    rows = await node.db.fetch(_NEXT)
    untried = [(action, key) for action, key, tries in rows if not tries]
    tried = [(action, key) for action, key, tries in rows if tries]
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
            await node.db.execute(_NOTE_TRY, *part[0])
    return freed


async def _try(node: Node, waiting: list[Timer]) -> bool:
    try:
        async with node.db.transaction() as session:
            await session.execute(_SETTINGS)
            rows = await session.fetch(_TAKE, *zip(*waiting, strict=True))
            await timers.carry_out(session, [_decode(row[0]) for row in rows], node.clock.micros())
    except asyncpg.PostgresError as error:
        if timers.is_held_up(error):
            return False
        raise
    return True
