"""Finding a definition by name, and pausing it. A change is in force when it returns."""

from collections.abc import Sequence
from dataclasses import replace

from lapse.operations.definitions import stored
from lapse.operations.definitions.change import Change, Stored
from lapse.operations.definitions.stored import Actor
from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.definitions import Kind, Ref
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
    db: Database,
    name: str,
    enabled: bool,
    actor: Actor,
    kinds: Sequence[Kind] = ("expiry", "schedule"),
) -> Ref:
    async with stored.changing(db) as session:
        ref = await resolve(session, name, kinds)
        found = await stored.load(session, "kind = $1 AND name = $2", *ref)
        await _switch(session, found, enabled, actor)
        return ref


async def set_group_enabled(db: Database, group: str, enabled: bool, actor: Actor) -> list[Ref]:
    async with stored.changing(db, timeout=300) as session:
        found = await stored.load(session, "kind = 'schedule' AND fields ->> 'group' = $1", group)
        if not found:
            raise NotFound(f"No schedule is in the group {group!r}.")
        await _switch(session, found, enabled, actor)
        return sorted(found)


async def _switch(session: Session, found: dict[Ref, Stored], enabled: bool, actor: Actor) -> None:
    changes = []
    for ref, old in found.items():
        fields = dict(old.fields or {})
        if fields.pop("enabled", True) != enabled:
            fields |= {} if enabled else {"enabled": False}
            changes.append(Change(ref, old, replace(old, fields=fields)))
    await stored.write(session, changes, actor)
