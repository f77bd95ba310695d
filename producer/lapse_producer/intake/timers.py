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
from lapse_runtime.store import event_timers as store
from lapse_schemas.units import to_micros

SETTINGS = GOOD_GUEST + local_settings(**INDEXED_PLANS, idle_in_transaction_session_timeout="'5s'")
_PAGES_AT_ONCE = 500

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
    recalled = await store.recall(session, action, keys)
    known = {key: _decode(memory) for key, memory in recalled.items()}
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

    for memories in new, known:
        if memories:
            ats = [memory.at for memory in memories.values()]
            encoded = list(map(_encode, memories.values()))
            await store.remember(
                session, action, list(memories), ats, encoded, are_new=memories is new
            )
    if cancels := [key for key, each in last.items() if each.at is None]:
        await store.cancel_all(session, action, cancels)
    if sets := [each for each in last.values() if each.at is not None]:
        await store.set_all(session, action, _columns(sets))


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
        waiting = await store.lock(session, action, gone)
        gone -= {key for key, due_at in waiting.items() if due_at == memories[key].at}
    now = to_micros(await session.fetchval("SELECT clock_timestamp()"))
    for key in gone:
        if memories[key].may_fire_by(now):
            memories[key].note_fired()


def _columns(instructions: Sequence[Instruction]) -> store.Timers:
    return store.Timers(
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
        fault = await store.fault(session, _columns(instructions))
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
    if not node.owns("event memory", needs_kafka=True):
        return None
    window = node.settings.event_memory
    for page in range(0, await store.count_memory_pages(node.db), _PAGES_AT_ONCE):
        await store.forget(node.db, page, page + _PAGES_AT_ONCE, window)
        await asyncio.sleep(0.05)
    return max(1, window.total_seconds() / 50)
