"""Sorting claimed firings by their setbacks: which run now, which later, and which alone."""

from collections.abc import Sequence
from typing import Any

from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import claim_context, setbacks
from lapse_runtime.store.claims import Attempt
from lapse_runtime.store.setbacks import DEATHS_TO_ISOLATE, DEATHS_TO_PARK
from lapse_worker.dispatch.binding import Binding
from lapse_worker.dispatch.due_queue import Chunk
from lapse_worker.dispatch.executor import Resources
from lapse_worker.effects import Inside
from lapse_worker.sources import Claimed

_KILLER = f"Its worker's process died {DEATHS_TO_PARK} times while running it."


async def screen(
    session: Session, node: Node, binding: Binding[Any, Any], chunk: Chunk, claimed: Claimed
) -> None:
    """Leave in `claimed.claims` only those that may run now. The others stay as they are."""
    if not (claims := claimed.claims):
        return
    effect = binding.effect
    is_inside = isinstance(effect, Inside)
    # Only an all-or-nothing batch keeps a schedule's slots in order when one of them has to wait.
    followers = [] if chunk.most or chunk.is_careful else claimed.followers
    shares_session = is_inside and len(claims) + len(followers) > 1 and not effect.batching.is_rows
    claimed.context = await claim_context.read(
        session, node.name, binding.id, functions=shares_session
    )
    if claimed.context.has_setbacks:
        rows = [claim.row for claim in (*claims, *followers)]
        claimed.setbacks = await setbacks.look_up(session, node.name, binding.id, rows)
    if not (claimed.setbacks or claimed.known_slow):
        claimed.claims += followers
        return
    now = node.clock.micros()
    is_shared, claimed.claims = is_inside and not claimed.is_alone, []
    for claim in claims:
        last = claimed.setbacks.get(str(claim.row))
        if last and last.deaths >= DEATHS_TO_PARK:
            cause = last.cause if last.state == "blocking" else _KILLER
            claimed.refused.append(Attempt(claim, "parked", now, now, cause))
        elif last and last.must_wait:
            continue
        elif last and last.deaths >= DEATHS_TO_ISOLATE and not chunk.is_isolated:
            claimed.suspects[claim.row] = None if is_inside else last.probation
        elif is_shared and (last or claim.row in claimed.known_slow):
            claimed.alone.append(claim.row)
        else:
            claimed.claims.append(claim)


async def settle(
    session: Session, binding: Binding[Any, Any], claimed: Claimed, attempts: Sequence[Attempt]
) -> list[Attempt]:
    """Record all outcomes of the claim, which ends those firings' setbacks, and return them."""
    ended: list[Attempt] = await binding.source.settle(
        session, claimed, [*claimed.refused, *attempts]
    )
    if claimed.setbacks:
        await setbacks.clear(session, binding.id, [attempt.claim.row for attempt in ended])
    return ended


def requeue(resources: Resources, chunk: Chunk, claimed: Claimed) -> None:
    """Queue what the claim locked and did not run. Call it once those locks are gone."""
    resources.queue.put_back(chunk, claimed.alone, most=1)
    resources.queue.put_back(chunk, claimed.left, chunk.most)
    for row, probation in claimed.suspects.items():
        resources.isolate(row, probation)
