"""What applying a definitions file would change, and all that is wrong with it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from lapse.operations.definitions import catching_up, owners, replanning, stored
from lapse.operations.definitions.change import Change, Stored, differing, field_text, json_text
from lapse.operations.definitions.expiry_check import check_expiry
from lapse.operations.definitions.inspection import Inspector
from lapse.operations.definitions.merge import Side, merge
from lapse_runtime.postgres.pool import Session
from lapse_schemas.definitions import MODELS, Action, Definition, Expiry, Fields, Ref
from lapse_schemas.definitions.endpoints import redacted
from lapse_schemas.definitions.file import DefinitionsFile
from lapse_schemas.errors import Invalid, Mistake, did_you_mean


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    prune: bool = False
    create_indexes: bool = False
    prefer: Side | None = None
    accept_backlog: Sequence[str] = ()  # expiries whose edit may fire any number of rows at once


class Applied(BaseModel):
    """What `apply` does, or would do, to one definition."""

    definition: str
    outcome: Literal["create", "edit", "delete", "unchanged"]
    changed: dict[str, tuple[Any, Any]] = {}  # each field, before and after
    sql: str | None = None
    overdue: int | None = None  # rows that would fire at once, counted up to a million
    overdue_keys: list[str] = []  # the first few
    cascades: list[str] = []
    notes: list[str] = []


class Plan:
    """After `make`, either there are mistakes, or the changes are ready to be stored."""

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
        self.accepted: dict[str, int] = {}  # rows that may fire at once, in spite of `pause_above`
        self.report: dict[Ref, Applied] = {}
        self._session = session
        self._file = file
        self._options = options
        self._app_handlers = set(handlers)
        self._existing = existing
        self._now = now
        self._named_actions: list[tuple[Ref, str, str]] = []
        self._from_other_files: dict[Ref, Stored] = {}

    async def make(self) -> None:
        announced = await self._session.fetch("SELECT name FROM lapse.handler")
        self._handlers = self._app_handlers.union(name for [name] in announced)
        self._pruned = await stored.load_pruned(self._session)
        self._check_accepted()
        for ref, definition in self._file.definitions.items():
            await self._plan_definition(ref, definition)
        mistaken = defaultdict(set)
        for mistake in self._file.mistakes:
            mistaken[mistake.subject].add(mistake.field)
        for ref, written in self._file.faulty.items():
            await self._check_what_is_sound(ref, written, mistaken[str(ref)])
        for ref, old in self._existing.items():
            if ref not in self._file.definitions and ref not in self._file.faulty:
                await self._plan_absent(ref, old)
        self._check_named_actions()
        self.mistakes += owners.shared_actions(self.changes, self._from_other_files, self._handlers)
        self.mistakes += await replanning.mistakes(self._session, self.changes, self._now)
        decisions = await catching_up.decide(self._session, self.changes, self._now)
        for ref, decision in decisions.items():
            self.report[ref].notes.append(decision.note)

    async def _plan_definition(self, ref: Ref, definition: Definition) -> None:
        old, in_file = self._existing.get(ref, Stored()), definition.fields()
        if trespass := owners.trespass(ref, old, self._file.owner):
            self.mistakes.append(trespass)
            return
        model = MODELS[ref.kind]
        fields, conflicts, kept = merge(old, in_file, self._options.prefer, model)
        self.mistakes += (_conflict(ref, name, in_file, old.fields) for name in conflicts)
        report = self.report[ref] = _report(ref, old.fields, fields)
        new = replace(old, fields=fields, applied=in_file, owner=self._file.owner)
        if new.owner != old.owner and old.fields is not None:
            report.notes.append(f"It had no owner, and now belongs to {new.owner!r}.")
        if fields is None:
            report.notes.append("It was deleted by hand. To bring it back, add `--prefer file`.")
        elif not conflicts:
            report.notes += (f"Kept from an edit by hand: {n} {_is(fields, n)}." for n in kept)
            new = await self._check(ref, model.parse(fields) if kept else definition, old, new)
        if not conflicts and (report.outcome != "unchanged" or json_text(new) != json_text(old)):
            self.changes.append(Change(ref, old, new))

    async def _check(self, ref: Ref, definition: Definition, old: Stored, new: Stored) -> Stored:
        self._named_actions += ((ref, *named) for named in definition.actions())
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
            *(self._session, ref.name, expiry, old, self._pruned.get(ref.name), self._now),
            accepts_backlog=not {ref.name, str(ref)}.isdisjoint(options.accept_backlog),
        )
        self.mistakes += check.mistakes
        report.sql, report.cascades = check.sql, check.cascades
        report.overdue, report.overdue_keys = check.due or (None, [])
        report.notes += check.notes
        if check.accepted and expiry.pause_above and report.outcome != "unchanged":
            self.accepted[ref.name] = check.accepted
        if check.index and check.index.statements:
            statements = "".join(f"\n    {statement};" for statement in check.index.statements)
            by_hand = (
                "run this and apply again" if check.shape and check.shape.expression else "run"
            )
            cure = f"Add `--create-indexes`, or {by_hand}:{statements}"
            if options.create_indexes:
                self.indexes += check.index.statements
                report.notes.append(f"Needs an index, which will be made with:{statements}")
            elif check.index.is_needed and report.outcome != "unchanged":
                self._fault(ref, "deadline", f"the table is large, and has no usable index. {cure}")
            elif check.index.is_usable:
                report.notes.append(f"Its own index would make scans cheaper. {cure}")
            else:
                report.notes.append(f"Without an index, each scan reads the whole table. {cure}")
        return replace(new, shape=check.shape)

    async def _check_what_is_sound(self, ref: Ref, written: Fields, mistaken: set[str]) -> None:
        """A mistake in one field should not hide those that only the database can find."""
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
        """A file prunes neither what was made in the console, nor what another owner has."""
        if not (self._options.prune and old.applied is not None and old.owner == self._file.owner):
            if old.fields is not None and old.applied is not None:
                self._from_other_files[ref] = old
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

    def _check_accepted(self) -> None:
        refs = [*self._file.definitions, *self._file.faulty]
        names = [ref.name for ref in refs if ref.kind == "expiry"]
        for name in self._options.accept_backlog:
            if name not in names and name.removeprefix("expiry.") not in names:
                problem = f"{name!r} is not an expiry of the file.{did_you_mean(name, names)}"
                self.mistakes.append(Mistake("", "--accept-backlog", problem))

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


def _is(fields: Fields, name: str) -> str:
    return f"is {field_text(redacted(fields), name)}" if name in fields else "is left out"


def _conflict(ref: Ref, name: str, in_file: Fields, live: Fields | None) -> Mistake:
    theirs = "the whole definition was deleted" if live is None else f"it {_is(live, name)}"
    return Mistake(
        str(ref),
        name,
        f"{_is(in_file, name)} in the file, but after an edit by hand {theirs}. "
        "Choose with `--prefer file` or `--prefer console`.",
    )
