"""Carrying out instructions, and keeping the memory that they are judged by."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import asyncpg
import msgspec

from lapse_producer.intake.memory import Instruction, Memory
from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import GOOD_GUEST, INDEXED_PLANS, TIMEOUT, Session, local_settings
from lapse_schemas.units import to_micros

SETTINGS = GOOD_GUEST + local_settings(**INDEXED_PLANS, idle_in_transaction_session_timeout="'5s'")
_PAGES_AT_ONCE = 500

# In two parts, since an interval is multiplied as a float.
_INSTANT = "to_timestamp(at / 1000000) + at % 1000000 * interval '1 microsecond'"
_SET = f"""
SELECT lapse.set_timers($2, $1, ARRAY(SELECT {_INSTANT} FROM unnest($3::bigint[]) at), $4::jsonb[])
"""
_FAULT = f"""
SELECT min(lapse.timer_fault(key, {_INSTANT}, payload))
FROM unnest($1::text[], $2::bigint[], $3::jsonb[]) AS given (key, at, payload)
"""
_LOCK_TIMERS = """
SELECT key, due_at FROM unnest($2::text[]) given, LATERAL (
    SELECT key, due_at FROM lapse.timer WHERE keyed AND action = $1 AND key = given FOR UPDATE
) locked
"""
_RECALL = """
SELECT key, memory FROM lapse.event_memory WHERE action = $1 AND key = ANY ($2) FOR UPDATE
"""
_REMEMBER = """
INSERT INTO lapse.event_memory
SELECT greatest(now(), to_timestamp(unnest($3::bigint[]) / 1000000)), $1, unnest($2::text[]),
       unnest($4::bytea[])
"""
# Not an UPDATE with a join, whose plan, if made for an empty table, is quadratic.
_REMEMBER_AGAIN = f"""{_REMEMBER}
ON CONFLICT (action, key) DO UPDATE SET kept_from = excluded.kept_from, memory = excluded.memory
"""
# By page, which spares every event the cost of an index on `kept_from`.
_FORGET = """
DELETE FROM lapse.event_memory WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM lapse.event_memory
    WHERE ctid >= $1::tid AND ctid < $2::tid AND kept_from < now() - make_interval(secs => $3)
    FOR UPDATE SKIP LOCKED
))"""
_PAGES = "SELECT pg_relation_size('lapse.event_memory') / current_setting('block_size')::int"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Memory).decode


def is_held_up(error: BaseException) -> bool:
    """Someone has locked a timer, or another reader has just heard of one for the first time."""
    return errors.is_contention(error) or isinstance(error, asyncpg.UniqueViolationError)


async def carry_out(session: Session, instructions: Sequence[Instruction], now: int) -> None:
    by_action = defaultdict(list)
    for instruction in instructions:
        by_action[instruction.action].append(instruction)
    for action in sorted(by_action):
        await _carry_out(session, action, by_action[action], now)


async def _carry_out(
    session: Session, action: str, instructions: list[Instruction], now: int
) -> None:
    instructions.sort(key=attrgetter("key"))  # for the indexes; a key's own keep their order
    keys = [instruction.key for instruction in instructions]
    known = {key: _decode(memory) for key, memory in await session.fetch(_RECALL, action, keys)}
    if known or any(instruction.at is None for instruction in instructions):
        await _notice_firings(session, action, known, now)
    new: dict[str, Memory] = {}
    last: dict[str, Instruction] = {}
    for instruction in instructions:
        key = instruction.key
        if (memory := known.get(key) or new.get(key)) is None:
            new[key] = Memory.of(instruction)
        elif not memory.admit(instruction):
            continue
        last[key] = instruction

    for statement, memories in (_REMEMBER, new), (_REMEMBER_AGAIN, known):
        if memories:
            ats = [memory.at for memory in memories.values()]
            encoded = list(map(_encode, memories.values()))
            await session.execute(statement, action, list(memories), ats, encoded)
    if cancels := [key for key, each in last.items() if each.at is None]:
        await session.execute("SELECT lapse.cancel_timers($2, $1)", action, cancels)
    if sets := [each for each in last.values() if each.at is not None]:
        await session.execute(_SET, action, *_columns(sets))


async def _notice_firings(
    session: Session, action: str, memories: dict[str, Memory], now: int
) -> None:
    """Workers tell us nothing: a timer that is gone, and whose time has come, has fired.

    Those that could fire before this transaction ends are locked, so that the answer stays true.
    """
    horizon = now + int(2 * TIMEOUT * SECOND)
    gone = {key for key, memory in memories.items() if memory.may_fire_by(horizon)}
    for _ in range(2):  # a worker that we waited for may have put its timer back, as a new row
        if not gone:
            return
        waiting = await session.fetch(_LOCK_TIMERS, action, list(gone))
        gone -= {key for key, due_at in waiting if to_micros(due_at) == memories[key].at}
    now = to_micros(await session.fetchval("SELECT clock_timestamp()"))
    for key in gone:
        if memories[key].may_fire_by(now):
            memories[key].note_fired()


def _columns(instructions: Sequence[Instruction]) -> tuple[Sequence[object], ...]:
    return (
        [each.key for each in instructions],
        [each.at or 0 for each in instructions],
        [each.payload for each in instructions],
    )


def is_unstorable(error: BaseException) -> bool:
    return isinstance(error, asyncpg.DataError | asyncpg.ProgramLimitExceededError)


async def find_unstorable(
    session: Session, instructions: Sequence[Instruction], start: int = 0
) -> dict[int, str]:
    """The places of those that PostgreSQL refuses, as for a number like 1e999999, and why."""
    try:
        fault = await session.fetchval(_FAULT, *_columns(instructions))
    except asyncpg.PostgresError as error:
        if not is_unstorable(error):
            raise
        fault = f"PostgreSQL cannot store it: {errors.error_text(error)}."
    if not fault:
        return {}
    if not (half := len(instructions) // 2):
        return {start: fault}
    found = await find_unstorable(session, instructions[:half], start)
    return found | await find_unstorable(session, instructions[half:], start + half)


async def forget(node: Node) -> float | None:
    if not node.owns("event memory"):
        return None
    window = node.settings.event_memory.total_seconds()
    for page in range(0, await node.db.fetchval(_PAGES), _PAGES_AT_ONCE):
        await node.db.execute(_FORGET, (page, 0), (page + _PAGES_AT_ONCE, 0), window)
        await asyncio.sleep(0.05)
    return max(1, window / 50)
