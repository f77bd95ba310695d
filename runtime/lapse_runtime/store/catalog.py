"""A process's copy of the definitions. Schedules, which may be many, are read when needed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.scan_sql import DeadlineSql, timers_of
from lapse_schemas import payloads
from lapse_schemas.definitions import MODELS, Action, Definition, Expiry, Kind, Ref, Shape
from lapse_schemas.errors import Invalid
from lapse_schemas.hints import SourceId

# One statement, so that the revision and what it stands for come from one snapshot.
_LOAD = """
SELECT id::text, catalog_revision,
       (SELECT json_agg(json_build_array(kind, name, fields, shape)) FROM lapse.definition
        WHERE (kind < 'schedule' OR kind > 'schedule') AND fields IS NOT NULL),
       (SELECT json_object_agg(name, transactional) FROM lapse.handler),
       (SELECT json_agg(json_build_array(action, name)) FROM lapse.veto),
       (SELECT json_object_agg(name, ARRAY(
            SELECT attname FROM pg_namespace
            JOIN pg_class ON relnamespace = pg_namespace.oid
            JOIN pg_attribute ON attrelid = pg_class.oid AND shape -> 'columns' ? attname
            JOIN pg_type ON pg_type.oid = atttypid
            LEFT JOIN pg_type element ON element.oid = pg_type.typelem
            WHERE nspname = names[1]::name AND relname = names[2]::name
              AND 'numeric_out'::regproc IN (pg_type.typoutput, element.typoutput)))
        FROM lapse.definition, parse_ident(shape ->> 'table') names
        WHERE kind = 'expiry' AND fields ? 'columns')
FROM lapse.installation
"""


@dataclass(frozen=True)
class Catalog:
    namespace: str
    installation: str = ""
    revision: int = 0
    definitions: dict[Ref, Definition] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    handlers: dict[str, bool] = field(default_factory=dict)  # name: whether it is transactional
    vetoes: list[tuple[str, str]] = field(default_factory=list)  # as `App.vetoes` lists them
    decimals: dict[str, tuple[str, ...]] = field(default_factory=dict)  # expiries' numeric columns
    unreadable: dict[Ref, str] = field(default_factory=dict)

    @classmethod
    async def load(cls, session: Session) -> Catalog:
        [(installation, revision, rows, handlers, vetoes, decimals)] = await session.fetch(_LOAD)
        catalog = cls(session.namespace, installation, revision)
        catalog.handlers.update(msgspec.json.decode(handlers or "{}"))
        catalog.vetoes.extend(map(tuple, msgspec.json.decode(vetoes or "[]")))
        numeric = msgspec.json.decode(decimals or "{}")
        catalog.decimals.update({name: tuple(found) for name, found in numeric.items() if found})
        for kind, name, fields, shape in payloads.decode(rows or "[]"):
            try:
                catalog.definitions[Ref(kind, name)] = MODELS[kind].parse(fields)
            except Invalid as error:
                catalog.unreadable[Ref(kind, name)] = str(error)
            if shape:
                catalog.shapes[name] = msgspec.convert(shape, Shape)
        return catalog

    def all[D: Definition](self, kind: Kind, model: type[D]) -> dict[str, D]:
        return {
            ref.name: definition
            for ref, definition in self.definitions.items()
            if ref.kind == kind and isinstance(definition, model)
        }

    @cached_property
    def actions(self) -> dict[str, Action]:
        return dict.fromkeys(self.handlers, Action()) | self.all("action", Action)

    @cached_property
    def expiries(self) -> dict[str, ExpirySql]:
        return {
            name: ExpirySql(self.namespace, name, expiry, self.shapes[name])
            for name, expiry in self.all("expiry", Expiry).items()
        }

    @cached_property
    def all_sources(self) -> dict[SourceId, DeadlineSql]:
        """Everything that has deadlines: each action's timers, and each expiry's table.

        A paused action disables its timers, and the expiries whose rows commit with it.
        """
        timers = {
            SourceId("action", name): timers_of(self.namespace, name) for name in self.actions
        }
        sources = timers | {SourceId("expiry", name): sql for name, sql in self.expiries.items()}
        paused = {name for name, action in self.actions.items() if not action.enabled}
        return {
            source: sql.with_fields(enabled=False) if self.action_run_by(source) in paused else sql
            for source, sql in sources.items()
        }

    @cached_property
    def sources(self) -> dict[SourceId, DeadlineSql]:
        """The sources that may fire."""
        return {source: sql for source, sql in self.all_sources.items() if sql.expiry.enabled}

    def rate_group(self, source: SourceId) -> SourceId:
        """Sources that run one action share its `rate`, so one producer must scan them all."""
        action = self.action_run_by(source)
        return SourceId("action", action) if action and self.actions[action].rate else source

    def vetoes_of(self, action: str) -> list[str]:
        """The names of the `veto` hooks that a worker needs before it may run an action."""
        scopes = {action} if self.actions[action].kind == "python" else {action, ""}
        return [name for scope, name in self.vetoes if scope in scopes]

    def is_transactional(self, action: str) -> bool:
        kind = self.actions[action].kind
        return kind == "sql" or (kind == "python" and self.handlers.get(action, False))

    def action_run_by(self, source: SourceId) -> str | None:
        """The action that claiming runs. An expiry's outside effect runs later, as a timer."""
        if source.kind == "action":
            return source.name
        action = self.expiries[source.name].expiry.action
        return action if action in self.actions and self.is_transactional(action) else None


async def announce_change(session: Session) -> None:
    """Make every process reload, and every later claim notice that its copy is old."""
    await session.execute("UPDATE lapse.installation SET catalog_revision = catalog_revision + 1")


async def register_handlers(session: Session, transactional: dict[str, bool]) -> None:
    changed = await session.execute(
        """
        INSERT INTO lapse.handler
        SELECT * FROM unnest($1::text[], $2::boolean[]) ORDER BY 1
        ON CONFLICT (name) DO UPDATE SET transactional = excluded.transactional
        WHERE handler.transactional <> excluded.transactional
        """,
        list(transactional),
        list(transactional.values()),
    )
    if changed:
        await announce_change(session)


async def register_vetoes(session: Session, vetoes: Sequence[tuple[str, str]]) -> None:
    added = await session.execute(
        """
        INSERT INTO lapse.veto SELECT * FROM unnest($1::text[], $2::text[]) ORDER BY 1, 2
        ON CONFLICT DO NOTHING
        """,
        [action for action, _ in vetoes],
        [name for _, name in vetoes],
    )
    if added:
        await announce_change(session)
