"""Finding a definition by name, and pausing it. A change is in force when it returns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import asyncpg

from lapse.operations.definitions import backlog, stored
from lapse.operations.definitions.change import Change, Stored
from lapse.operations.definitions.stored import Actor
from lapse.operations.definitions.trial import trial
from lapse_runtime.postgres.pool import Database, Session, local_settings
from lapse_runtime.store import breaker
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas.definitions import Expiry, Kind, Ref, Shape
from lapse_schemas.errors import LapseError, NotFound, did_you_mean


async def resolve(session: Session, name: str, kinds: Sequence[Kind]) -> Ref:
    """What a person means by `coupons`, or by `expiry.coupons` where that is ambiguous."""
    prefix, _, rest = name.partition(".")
    existing = """
        SELECT kind, name FROM lapse.definition WHERE fields IS NOT NULL
        UNION SELECT 'action', name FROM lapse.handler"""
    found = await session.fetch(
        f"""
        SELECT kind, name FROM ({existing}) existing
        WHERE kind = ANY ($1) AND (name = $2 OR (kind, name) = ($3, $4))""",
        *(kinds, name, prefix, rest),
    )
    refs = sorted(Ref(*row) for row in found)
    if len(refs) == 1:
        return refs[0]
    if refs:
        raise LapseError(f"{name!r} is ambiguous. Write {' or '.join(map(str, refs))}.")
    others = await session.fetch(
        f"SELECT name FROM ({existing}) existing WHERE kind = ANY ($1) LIMIT 2000", kinds
    )
    cure = did_you_mean(name, (other for [other] in others))
    raise NotFound(f"There is no {' or '.join(kinds)} named {name!r}.{cure}")


async def set_enabled(
    db: Database, name: str, enabled: bool, actor: Actor, kinds: Sequence[Kind] = ()
) -> Ref:
    """Pause or resume an expiry, a schedule or an action. Doing it twice is harmless."""
    async with stored.changing(db) as session:
        ref = await (resolve(session, name, kinds) if kinds else _resolve_any(session, name))
        old = (await stored.load(session, "kind = $1 AND name = $2", *ref)).get(ref, Stored())
        if _is_enabled(old) != enabled or old.paused_with_group:
            await stored.write(session, [_switched(ref, old, enabled)], actor)
            if enabled and old.fields and old.shape:
                await _accept_backlog(session, ref.name, Expiry.parse(old.fields), old.shape)
        return ref


async def _accept_backlog(session: Session, name: str, expiry: Expiry, shape: Shape) -> None:
    """Whoever resumes an expiry agrees to what is due, or `pause_above` would stop it again."""
    accepted = 0
    if expiry.pause_above:
        with suppress(asyncpg.PostgresError):  # a table that cannot be read is no reason to refuse
            async with trial(session):
                await session.execute(
                    local_settings(lock_timeout="'2s'", statement_timeout="'20s'")
                )
                sql = ExpirySql(session.namespace, name, expiry, shape)
                accepted = (await backlog.due_now(session, sql)).size
    await breaker.reset(session, name, accepted)


async def _resolve_any(session: Session, name: str) -> Ref:
    """A schedule is often named after its action. The bare name then means the schedule."""
    with suppress(NotFound):
        return await resolve(session, name, ["expiry", "schedule"])
    return await resolve(session, name, ["expiry", "schedule", "action"])


async def set_group_enabled(db: Database, group: str, enabled: bool, actor: Actor) -> list[Ref]:
    """Return the schedules that this changed. Those that were paused singly stay paused."""
    async with stored.changing(db, timeout=300) as session:
        found = await stored.load(session, "kind = 'schedule' AND fields ->> 'group' = $1", group)
        if not found:
            raise NotFound(f"No schedule is in the group {group!r}.")
        changes = [
            _switched(ref, old, enabled, with_group=True)
            for ref, old in sorted(found.items())
            if (old.paused_with_group if enabled else _is_enabled(old))
        ]
        await stored.write(session, changes, actor)
        return [change.ref for change in changes]


async def paused_singly(db: Database, group: str) -> list[Ref]:
    """The group's schedules that resuming the group leaves paused."""
    rows = await db.fetch(
        """
        SELECT kind, name FROM lapse.definition
        WHERE kind = 'schedule' AND fields ->> 'group' = $1 AND fields ->> 'enabled' = 'false'
          AND NOT paused_with_group
        ORDER BY name""",
        group,
    )
    return [Ref(*row) for row in rows]


def _is_enabled(definition: Stored) -> bool:
    return (definition.fields or {}).get("enabled") is not False


def _switched(ref: Ref, old: Stored, enabled: bool, *, with_group: bool = False) -> Change:
    fields = {name: value for name, value in (old.fields or {}).items() if name != "enabled"}
    fields |= {} if enabled else {"enabled": False}
    if not fields and old.applied is None:  # a Python action, which was defined only to be paused
        return Change(ref, old, Stored())
    return Change(ref, old, replace(old, fields=fields, paused_with_group=with_group))
