"""All that a worker needs to act on one source, under one revision of the definitions."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import running
from lapse_schemas.definitions import Action
from lapse_schemas.hints import SourceId
from lapse_worker.effects import Inside, Outside, Remote, database, python
from lapse_worker.effects.publish import Publisher
from lapse_worker.effects.traced import traced
from lapse_worker.effects.webhook import Webhooks
from lapse_worker.handlers.app import App
from lapse_worker.handlers.hooks import Hooks
from lapse_worker.sources import Source
from lapse_worker.sources.rows import RowSource
from lapse_worker.sources.timers import TimerSource


@dataclass(frozen=True)
class Binding[From: Source, Effect: (Inside, Outside, Remote)]:
    id: SourceId
    revision: int
    action: str | None
    policy: Action
    source: From
    effect: Effect
    hooks: Hooks

    @property
    def runs_python_inside(self) -> bool:
        """Whether a handler or a hook runs in the claim's transaction."""
        effect = self.effect
        return isinstance(effect, Inside) and (effect.runs_python or self.hooks.any_before)


TransactionalBinding = Binding[Source, Inside]
LeasedBinding = Binding[TimerSource, Outside]
RemoteBinding = Binding[TimerSource, Remote]
AnyBinding = TransactionalBinding | LeasedBinding | RemoteBinding


class Bindings:
    def __init__(self, node: Node, app: App) -> None:
        self._node = node
        self._app = app
        self._publisher = Publisher(node)
        self._webhooks = Webhooks()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Keep the clients that outside effects share."""
        async with aclosing(self._webhooks), running(self._publisher.run()):
            yield

    def build(self, source: SourceId) -> AnyBinding | None:
        """None if the source is paused or gone, or if this worker cannot run its action."""
        node, catalog = self._node, self._node.catalog
        if source not in catalog.sources or not node.heartbeat.me.can_serve(source, catalog):
            return None
        action = catalog.action_run_by(source)
        policy = self._policy(action)
        effect = traced(action, self._effect(action, policy)) if action else None
        hooks = Hooks(self._app, action)
        if source.kind == "action":
            runs_in_turn = isinstance(effect, Inside) and not effect.is_batch_handler
            timers = TimerSource(node, source.name, policy, has_followers=runs_in_turn)
            if isinstance(effect, Outside):
                return Binding(source, catalog.revision, action, policy, timers, effect, hooks)
            if isinstance(effect, Remote):
                return Binding(source, catalog.revision, action, policy, timers, effect, hooks)
            rows: Source = timers
        else:
            sql = catalog.expiries[source.name]
            rows = RowSource(node, sql, action)
            retries = {"retries", "backoff", "max_backoff"} & sql.expiry.model_fields_set
            policy = policy.model_copy(update={name: getattr(sql.expiry, name) for name in retries})
            if not isinstance(effect, Inside):
                later = sql.expiry.action
                effect = database.Outbox(later) if later else database.ChangeOnly()
        assert isinstance(effect, Inside)
        return Binding(source, catalog.revision, action, policy, rows, effect, hooks)

    def _policy(self, action: str | None) -> Action:
        if not action:
            return Action()
        stored, handler = self._node.catalog.actions[action], self._app.handlers.get(action)
        if not handler or stored.kind != "python":
            return stored
        overrides = {name: getattr(stored, name) for name in stored.model_fields_set}
        return handler.options.model_copy(update=overrides)

    def _effect(self, action: str, policy: Action) -> Inside | Outside | Remote:
        if policy.remote:
            return Remote()
        if policy.sql:
            return database.Sql(policy.sql)
        if policy.publish:
            return self._publisher.effect(action, policy.publish)
        if policy.webhook:
            return self._webhooks.effect(action, policy)
        handler = self._app.handlers[action]
        return (python.TransactionalHandler if handler.transactional else python.leased)(
            action, handler
        )
