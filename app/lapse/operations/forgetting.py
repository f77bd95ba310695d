"""Forgetting a handler or a `veto` hook that has been removed from the code."""

from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse_runtime.postgres.pool import Database, Session
from lapse_runtime.store.catalog import announce_change
from lapse_schemas.errors import Conflict, NotFound, did_you_mean

_KNOWN = "SELECT name FROM lapse.handler UNION SELECT name FROM lapse.veto"
_STILL_RUN_BY = """
SELECT min(name) FROM lapse.instance
WHERE lapse.is_alive(seen_at)
  AND ($1 = ANY (handlers) OR jsonb_path_exists(vetoes, '$[*][1] ? (@ == $name)',
                                                jsonb_build_object('name', $1::text)))
"""
_NAMED_BY = """
SELECT string_agg(concat_ws('.', kind, nullif(name, '')), ', ') FROM lapse.definition
WHERE fields ->> 'action' = $1 OR fields -> 'allow' ? $1
   OR kind = 'action' AND name = $1 AND fields IS NOT NULL
"""
_IS_REDEFINED = """
SELECT FROM lapse.definition
WHERE kind = 'action' AND name = $1 AND fields ?| '{sql,publish,webhook,remote}'
"""
_WAITING = """
SELECT (SELECT count(*) FROM lapse.timer WHERE action = $1 AND id > 0)
     + (SELECT coalesce(sum(cardinality(running)), 0) FROM lapse.lease WHERE action = $1)
     + (SELECT count(*) FROM lapse.failure WHERE action = $1)
"""


async def forget(db: Database, name: str, actor: Actor, *, cancel_timers: bool = False) -> int:
    """Return how many timers were cancelled. Afterwards no timer can be set for the handler."""
    async with stored.changing(db, timeout=300) as session:
        if name not in (known := {each for [each] in await session.fetch(_KNOWN)}):
            cure = did_you_mean(name, known)
            raise NotFound(f"No worker has announced a handler or a veto named {name!r}.{cure}")
        if worker := await session.fetchval(_STILL_RUN_BY, name):
            raise Conflict(f"{worker} still has {name!r}. Remove it from the code, and deploy.")
        cancelled = 0
        if await session.execute("DELETE FROM lapse.handler WHERE name = $1", name):
            cancelled = await _give_up_action(session, name, cancel_timers)
        await session.execute("DELETE FROM lapse.veto WHERE name = $1", name)
        await announce_change(session)
        await stored.log_changes(session, actor, [("forget", f"action.{name}", None, None)])
        return cancelled


async def _give_up_action(session: Session, name: str, cancel_timers: bool) -> int:
    if await session.execute(_IS_REDEFINED, name):
        return 0
    if users := await session.fetchval(_NAMED_BY, name):
        raise Conflict(f"{name!r} is still named by {users}. Change or remove those first.")
    cancelled = 0
    if cancel_timers:
        cancelled = await session.execute("DELETE FROM lapse.timer WHERE action = $1", name)
    if waiting := await session.fetchval(_WAITING, name):
        raise Conflict(
            f"{waiting:,} firings of {name!r} are waiting, running or parked. Add --cancel-timers "
            f"for those that wait, and run `lapse discard --action {name}` for the parked."
        )
    await session.execute("DELETE FROM lapse.veto WHERE action = $1", name)
    return cancelled
