"""`lapse apply`: check a definitions file against the live database, and store all or nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from lapse.operations import stored
from lapse.operations.expiry_check import check_expiry
from lapse.operations.inspection import Inspector
from lapse.operations.merge import Side, merge
from lapse.operations.stored import Actor, Change, Stored, differing, field_text
from lapse_runtime.catalog import register_handlers
from lapse_runtime.database import Database, Session, local_settings
from lapse_schemas.definitions import MODELS, Action, Definition, Expiry, Fields, Ref
from lapse_schemas.definitions.endpoints import redacted
from lapse_schemas.definitions.file import DefinitionsFile, read_definitions
from lapse_schemas.errors import Invalid, Mistake

TIMEOUT = 600
_SETTINGS = local_settings(row_security="off", lock_timeout="'10s'")


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    prune: bool = False
    create_indexes: bool = False
    prefer: Side | None = None


class Applied(BaseModel):
    """What `apply` does, or would do, to one definition."""

    definition: str
    outcome: Literal["create", "edit", "delete", "unchanged"]
    changed: dict[str, tuple[Any, Any]] = {}  # each field, before and after
    sql: str | None = None
    overdue: int | None = None
    notes: list[str] = []


async def apply(
    db: Database,
    content: bytes,
    actor: Actor,
    options: Options,
    handlers: dict[str, bool],
    announce: Callable[[str], None],
) -> list[Applied]:
    """`handlers` are the app's, with whether each is transactional. Slow steps are announced."""
    file = read_definitions(content)
    async with stored.changing(db, TIMEOUT) as session:
        await session.execute(_SETTINGS)
        now = await session.fetchval("SELECT now()")
        plan = _Plan(session, file, options, handlers, await stored.load(session), now)
        await plan.make()
        if plan.mistakes:
            raise Invalid(*dict.fromkeys(plan.mistakes))
        if options.dry_run:
            return list(plan.report.values())
        if not plan.indexes:
            await register_handlers(session, handlers)
            await stored.write(session, plan.changes, actor)
            return list(plan.report.values())
    async with db.session(timeout=None) as session:  # CONCURRENTLY cannot be in a transaction
        for statement in dict.fromkeys(plan.indexes):
            announce(statement)
            await session.connection.fetch(statement)
    return await apply(
        db, content, actor, replace(options, create_indexes=False), handlers, announce
    )


class _Plan:
    def __init__(
        self,
        session: Session,
        file: DefinitionsFile,
        options: Options,
        handlers: dict[str, bool],
        existing: dict[Ref, Stored],
        now: datetime,
    ) -> None:
        self.mistakes = list(file.mistakes)
        self.changes: list[Change] = []
        self.indexes: list[str] = []
        self.report: dict[Ref, Applied] = {}
        self._session = session
        self._file = file
        self._options = options
        self._app_handlers = set(handlers)
        self._existing = existing
        self._now = now
        self._named_actions: list[tuple[Ref, str, str]] = []

    async def make(self) -> None:
        announced = await self._session.fetch("SELECT name FROM lapse.handler")
        self._handlers = self._app_handlers.union(name for [name] in announced)
        for ref, definition in self._file.definitions.items():
            await self._plan_definition(ref, definition)
        for ref, written in self._file.faulty.items():
            await self._check_what_is_sound(ref, written)
        for ref, old in self._existing.items():
            if ref not in self._file.definitions and ref not in self._file.faulty:
                await self._plan_absent(ref, old)
        self._check_named_actions()

    async def _plan_definition(self, ref: Ref, definition: Definition) -> None:
        old, in_file = self._existing.get(ref, Stored()), definition.fields()
        fields, conflicts, kept = merge(old, in_file, self._options.prefer)
        self.mistakes += (_conflict(ref, name, in_file, old.fields) for name in conflicts)
        report = self.report[ref] = _report(ref, old.fields, fields)
        new = Stored(fields, in_file, old.shape, old.revision)
        if fields is None:
            report.notes.append("It was deleted by hand. To bring it back, add `--prefer file`.")
        elif not conflicts:
            try:
                if kept:
                    report.notes.append(f"Keeps what was changed by hand: {', '.join(kept)}.")
                    definition = MODELS[ref.kind].parse(fields, str(ref))
                new = await self._check(ref, definition, old, new)
            except Invalid as error:
                self.mistakes += error.mistakes
        if report.outcome != "unchanged" or new != old:
            self.changes.append(Change(ref, old, new))

    async def _check(self, ref: Ref, definition: Definition, old: Stored, new: Stored) -> Stored:
        self._named_actions += ((ref, *named) for named in definition.actions())
        self.mistakes += stored.schedule_mistakes(Change(ref, old, new), self._now)
        if isinstance(definition, Action):
            await self._check_action(ref, definition)
        if isinstance(definition, Expiry):
            return await self._check_expiry(ref, definition, old, new)
        return new

    async def _check_action(self, ref: Ref, action: Action) -> None:
        if action.sql:
            inspector = Inspector(self._session, str(ref))
            await inspector.check_sql(action.sql)
            self.mistakes += inspector.mistakes
            self.report[ref].sql = action.sql
        if action.kind != "python" and ref.name in self._app_handlers:
            self._fault(ref, action.kind, "the app has a handler of this name too. Rename one.")
        if action.kind == "python" and ref.name not in self._handlers:
            self._fault(
                ref,
                "sql",
                "is required, or `publish` or `webhook`. If this is a Python action, set LAPSE_APP "
                "or start its worker first.",
            )

    async def _check_expiry(self, ref: Ref, expiry: Expiry, old: Stored, new: Stored) -> Stored:
        options, report = self._options, self.report[ref]
        check = await check_expiry(
            self._session, ref.name, expiry, old, self._now, count_all=options.dry_run
        )
        self.mistakes += check.mistakes
        report.sql, report.overdue = check.sql, check.overdue
        report.notes += check.notes
        if check.index and check.index.statements:
            statements = "".join(f"\n    {statement};" for statement in check.index.statements)
            cure = f"Add `--create-indexes`, or run:{statements}"
            if options.create_indexes:
                self.indexes += check.index.statements
                report.notes.append(f"Needs an index, which will be made with:{statements}")
            elif check.index.is_needed and report.outcome != "unchanged":
                self._fault(ref, "deadline", f"the table is large, and has no usable index. {cure}")
            elif check.index.is_usable:
                report.notes.append(f"A better index would speed up shared deadlines. {cure}")
            else:
                report.notes.append(f"Without an index, each scan reads the whole table. {cure}")
        return replace(new, shape=check.shape)

    async def _check_what_is_sound(self, ref: Ref, written: Fields) -> None:
        """A mistake in one field should not hide those that only the database can find."""
        mistaken = {each.field for each in self.mistakes if each.subject == str(ref)}
        sound = {name: value for name, value in written.items() if name not in mistaken}
        if "" in mistaken:
            return
        if isinstance(action := sound.get("action"), str):
            self._named_actions.append((ref, "action", action))
        inspector = Inspector(self._session, str(ref))
        if ref.kind == "action" and "sql" in sound:
            await inspector.check_sql(sound["sql"])
        if ref.kind == "expiry" and "table" in sound:
            stand_ins = {"deadline": "", "action": "any", "too_late": "1s"}
            with suppress(Invalid):
                await inspector.find_shape(Expiry.parse(stand_ins | sound))
        self.mistakes += (each for each in inspector.mistakes if each.field not in mistaken)

    async def _plan_absent(self, ref: Ref, old: Stored) -> None:
        """What was made in the console never was in a file, and is not the file's to prune."""
        if not (self._options.prune and old.applied is not None):
            if self._options.prune and old.fields is not None:
                named = MODELS[ref.kind].parse(old.fields).actions()
                self._named_actions += ((ref, *each) for each in named)
            return
        self.changes.append(Change(ref, old, Stored()))
        self.report[ref] = _report(ref, old.fields, None)
        if ref.kind == "action" and ref.name not in self._handlers:
            waiting = await self._session.fetchval(
                """
                SELECT (SELECT count(*) FROM lapse.timer WHERE action = $1 AND origin <> 'schedule')
                     + (SELECT count(*) FROM lapse.lease WHERE action = $1)""",
                ref.name,
            )
            if waiting:
                message = f"cannot be pruned: {waiting:,} timers wait for it. Cancel them first."
                self._fault(ref, "", message)

    def _check_named_actions(self) -> None:
        pruned = {change.ref for change in self.changes if change.new.fields is None}
        refs = {*self._existing, *self._file.definitions, *self._file.faulty} - pruned
        known = self._handlers.union(ref.name for ref in refs if ref.kind == "action")
        self.mistakes += (
            stored.unknown_action(str(ref), field, action, known)
            for ref, field, action in self._named_actions
            if action not in known
        )

    def _fault(self, ref: Ref, field: str, message: str) -> None:
        self.mistakes.append(Mistake(str(ref), field, message))


def _report(ref: Ref, before: Fields | None, after: Fields | None) -> Applied:
    names = differing(before or {}, after or {})
    shown = redacted(before or {}), redacted(after or {})
    report = Applied(
        definition=str(ref),
        outcome="edit" if names else "unchanged",
        changed={name: (shown[0].get(name), shown[1].get(name)) for name in names},
    )
    if (before is None) != (after is None):
        report.outcome = "create" if before is None else "delete"
    return report


def _conflict(ref: Ref, name: str, in_file: Fields, live: Fields | None) -> Mistake:
    theirs = "deleted" if live is None else f"set to {field_text(redacted(live), name) or 'unset'}"
    return Mistake(
        str(ref),
        name,
        f"the file changes it to {field_text(redacted(in_file), name) or 'unset'}, but it was "
        f"{theirs} in the console. Choose with `--prefer file` or `--prefer console`.",
    )
