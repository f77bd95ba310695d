"""Creating, editing, deleting and running schedules by hand."""

from collections.abc import Callable
from dataclasses import replace

from lapse.operations.definitions import replanning, stored
from lapse.operations.definitions.change import Change, Stored, differing
from lapse.operations.definitions.edits import resolve
from lapse.operations.definitions.stored import Actor
from lapse_runtime.postgres.pool import Database, Session
from lapse_runtime.store.schedules import Slot, add_slots
from lapse_schemas.definitions import Fields, Ref, Schedule
from lapse_schemas.definitions.base import check_name
from lapse_schemas.errors import Conflict, Invalid, Mistake, NotFound

_TRIGGERS = ("cron", "every", "delay")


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


async def create_schedule(db: Database, name: str, fields: Fields, actor: Actor) -> bool:
    """False if it exists with just these fields, as after a request whose answer was lost."""
    try:
        return await put_schedule(db, name, fields, actor, revision=0)
    except Conflict:
        async with db.session() as session:
            found = await stored.load(session, "kind = 'schedule' AND name = $1", name)
        wanted = Schedule.parse(fields).fields()
        if not found or any(differing(each.fields or {}, wanted) for each in found.values()):
            raise Conflict(f"There is a schedule named {name!r} already.") from None
        return False


async def patch_schedule(
    db: Database, name: str, patch: Fields, actor: Actor, revision: int | None = None
) -> None:
    """None puts a field back to its default. A new trigger replaces the old one."""

    def patched(fields: Fields) -> Fields:
        replaced = [*_TRIGGERS] if any(patch.get(trigger) for trigger in _TRIGGERS) else []
        if patch.get("initial_delay") or not patch.get("starts_at", True):
            replaced.append("catch_up_until")  # which the console's editor does not show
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
        is_stale = revision is not None and revision != (old.revision if old.fields else 0)
        conflict = Conflict(f"Someone else has changed {ref} since you read it. Read it again.")
        try:
            written = edit(old.fields or {})
            schedule = None if written is None else Schedule.parse(written, str(ref))
        except Invalid:
            if is_stale:  # the edit may be sound for the version that its editor saw
                raise conflict from None
            raise
        change = Change(ref, old, replace(old, fields=schedule.fields() if schedule else None))
        differences = differing(old.fields or {}, change.new.fields or {})
        # An edit that is sent again, because its answer was lost, conflicts with nothing.
        if is_stale and (differences or not revision):
            raise conflict
        if "enabled" in differences:
            change = change._replace(new=replace(change.new, paused_with_group=False))
        now = await session.fetchval("SELECT now()")
        mistakes = await replanning.mistakes(session, [change], now)
        if schedule and schedule.action not in (known := await stored.known_actions(session)):
            mistakes.append(stored.unknown_action(str(ref), "action", schedule.action, known))
        if mistakes:
            raise Invalid(*mistakes)
        if differences:
            await stored.write(session, [change], actor)
        return old.fields is None


async def run_now(db: Database, name: str, actor: Actor) -> Ref:
    """One extra firing, even of a paused schedule. It waits for a run that it may not overlap."""
    async with db.transaction() as session:
        ref = await resolve(session, name, ["schedule"])
        await _queue(session, await stored.load(session, "kind = $1 AND name = $2", *ref), actor)
        return ref


async def run_group_now(db: Database, group: str, actor: Actor) -> list[Ref]:
    """One extra firing of each of the group's schedules that is not paused."""
    async with db.transaction(timeout=300) as session:
        found = await stored.load(session, "kind = 'schedule' AND fields ->> 'group' = $1", group)
        if not found:
            raise NotFound(f"No schedule is in the group {group!r}.")
        enabled = {ref: each for ref, each in found.items() if "enabled" not in (each.fields or {})}
        await _queue(session, enabled, actor)
        return sorted(enabled)


async def _queue(session: Session, schedules: dict[Ref, Stored], actor: Actor) -> None:
    now = await session.fetchval("SELECT now()")
    slots = [
        Slot(ref.name, Schedule.parse(each.fields or {}), None, now)
        for ref, each in schedules.items()
    ]
    await add_slots(session, slots)
    await stored.log_changes(session, actor, [("run", str(ref), None, None) for ref in schedules])
