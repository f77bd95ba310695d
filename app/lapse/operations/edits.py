"""Changing definitions by hand. Each change is in force by the time that it returns."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lapse.operations import stored
from lapse.operations.stored import Actor, Change, Stored
from lapse_runtime.database import Database, Session
from lapse_runtime.store.schedules import Slot, add_slots
from lapse_schemas.definitions import Fields, Kind, Ref, Schedule
from lapse_schemas.definitions.base import check_name
from lapse_schemas.errors import Conflict, Invalid, LapseError, Mistake, NotFound, did_you_mean

_TRIGGERS = ("cron", "every", "delay")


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


async def put_schedule(
    db: Database, name: str, fields: Fields, actor: Actor, revision: int | None = None
) -> bool:
    """Create or replace a schedule, and say whether it is new.

    Here and below, `revision` is the one that the editor last saw; 0 means "must not exist".
    """
    try:
        check_name(name)
    except ValueError as error:
        raise Invalid(Mistake("", "name", str(error))) from None
    return await _edit_schedule(db, name, lambda _: fields, actor, revision, may_create=True)


async def patch_schedule(
    db: Database, name: str, patch: Fields, actor: Actor, revision: int | None = None
) -> None:
    """None puts a field back to its default. A new trigger replaces the old one."""

    def patched(fields: Fields) -> Fields:
        replaced = _TRIGGERS if any(patch.get(trigger) for trigger in _TRIGGERS) else ()
        kept = {field: value for field, value in fields.items() if field not in replaced}
        return {
            field: value
            for field, value in (kept | patch).items()
            if field not in patch or value is not None or field not in Schedule.model_fields
        }

    await _edit_schedule(db, name, patched, actor, revision)


async def delete_schedule(
    db: Database, name: str, actor: Actor, revision: int | None = None
) -> None:
    await _edit_schedule(db, name, lambda _: None, actor, revision)


async def _edit_schedule(
    db: Database,
    name: str,
    edit: Callable[[Fields], Fields | None],
    actor: Actor,
    revision: int | None,
    may_create: bool = False,
) -> bool:
    async with stored.changing(db) as session:
        ref = Ref("schedule", name) if may_create else await resolve(session, name, ["schedule"])
        old = (await stored.load(session, "kind = $1 AND name = $2", *ref)).get(ref, Stored())
        if revision is not None and revision != (old.revision if old.fields else 0):
            raise Conflict(f"Someone else has changed {ref} since you read it. Read it again.")
        written = edit(old.fields or {})
        schedule = None if written is None else Schedule.parse(written, str(ref))
        change = Change(ref, old, replace(old, fields=schedule.fields() if schedule else None))
        mistakes = stored.schedule_mistakes(change, await session.fetchval("SELECT now()"))
        if schedule and schedule.action not in (known := await stored.known_actions(session)):
            mistakes.append(stored.unknown_action(str(ref), "action", schedule.action, known))
        if mistakes:
            raise Invalid(*mistakes)
        if stored.differing(old.fields or {}, change.new.fields or {}):
            await stored.write(session, [change], actor)
        return old.fields is None


async def run_now(db: Database, name: str, actor: Actor) -> Ref:
    """One extra firing, even of a paused schedule. It waits for a run that it may not overlap."""
    async with db.transaction() as session:
        ref = await resolve(session, name, ["schedule"])
        for found in (await stored.load(session, "kind = $1 AND name = $2", *ref)).values():
            schedule, now = (
                Schedule.parse(found.fields or {}),
                await session.fetchval("SELECT now()"),
            )
            await add_slots(session, [Slot(ref.name, schedule, None, now)])
        await stored.log_changes(session, actor, [("run", str(ref), None, None)])
        return ref
