"""Who may change a definition. A file changes and prunes only what its owner owns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lapse.operations.definitions import stored
from lapse.operations.definitions.change import Change, Stored, differing
from lapse.operations.definitions.edits import resolve
from lapse.operations.definitions.stored import Actor
from lapse_runtime.postgres.pool import Database
from lapse_schemas.definitions import MODELS, UNNAMED, Action, Ref
from lapse_schemas.definitions.file import check_owner
from lapse_schemas.errors import Invalid, Mistake, NotFound


def trespass(ref: Ref, old: Stored, owner: str | None) -> Mistake | None:
    """A definition with no owner is adopted by the first owner whose file has it."""
    if old.owner in (None, owner):
        return None
    if owner:
        cure = f"hand it over with `lapse transfer {ref} --to {owner}`"
    else:
        cure = f'put owner = "{old.owner}" at the top if this is their file'
    rename = "" if ref.kind in UNNAMED else ", give yours another name"
    return Mistake(str(ref), "", f"belongs to {old.owner!r}. Leave it out{rename}, or {cure}.")


def shared_actions(
    changes: Sequence[Change], others: dict[Ref, Stored], handlers: set[str]
) -> Iterator[Mistake]:
    """Without an owner, an edit may be a second team's action that happens to have the same name.

    `others` are the definitions that came from other files, and are staying.
    """
    edited = {each.ref.name for each in changes if _edits_unowned_action(each, handlers)}
    for ref, other in others.items() if edited else ():
        for _, action in MODELS[ref.kind].parse(other.fields or {}).actions():
            if action in edited:
                edited.remove(action)
                yield Mistake(
                    f"action.{action}",
                    "",
                    f"would change for {ref} too, which is from another file. If yours is another "
                    "action, rename it. If it is the same, apply the files together, or first "
                    'apply it unchanged with owner = "your-team" at the top.',
                )


def _edits_unowned_action(change: Change, handlers: set[str]) -> bool:
    ref, old, new = change
    if ref.kind != "action" or old.owner or new.applied is None:
        return False
    if old.applied is None:  # a new definition would take the place of a Python handler
        return ref.name in handlers and Action.parse(new.applied).kind != "python"
    return bool(set(differing(old.applied, new.applied)) - {"description"})


async def transfer(
    db: Database, names: Sequence[str], to: str | None, actor: Actor, *, all_of: str | None = None
) -> list[Ref]:
    """Hand the named definitions, or all of an owner's, to another owner or to none."""
    try:
        to, all_of = (check_owner(owner) if owner else None for owner in (to, all_of))
    except ValueError as error:
        raise Invalid(Mistake("", "owner", str(error))) from None
    async with stored.changing(db, timeout=300) as session:
        found = await stored.load(session, "owner = $1", all_of)
        if all_of and not found:
            raise NotFound(f"No definition belongs to {all_of!r}.")
        for name in names:
            ref = Ref(name) if name in UNNAMED else await resolve(session, name, list(MODELS))
            found |= await stored.load(session, "kind = $1 AND name = $2", *ref)
            if ref not in found:
                raise NotFound(f"{ref} is in no file, so it has no owner to change.")
        changes = [Change(ref, old, replace(old, owner=to)) for ref, old in found.items()]
        await stored.write(session, [each for each in changes if each.old.owner != to], actor)
        return sorted(found)
