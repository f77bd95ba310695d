"""Webhooks and events that are noted down instead of being sent."""

from collections.abc import Sequence
from typing import NamedTuple

from lapse_runtime.fleet.node import Node
from lapse_runtime.store.claims import Claim
from lapse_schemas.definitions import Action
from lapse_schemas.firing import Firing
from lapse_worker.dispatch.binding import Bindings
from lapse_worker.effects import Inside, Outside, Remote
from lapse_worker.handlers.app import App


class Sent(NamedTuple):
    to: str  # the topic, or the URL as the definition has it
    firing: Firing


class Capturing(Bindings):
    def __init__(self, node: Node, app: App, webhooks: list[Sent], events: list[Sent]) -> None:
        super().__init__(node, app)
        self._captured_webhooks = webhooks
        self._captured_events = events

    def _effect(self, action: str, policy: Action) -> Inside | Outside | Remote:
        if not (to := policy.webhook or policy.publish):
            return super()._effect(action, policy)
        captured = self._captured_webhooks if policy.webhook else self._captured_events

        async def run(claims: Sequence[Claim]) -> Sequence[object]:
            captured.append(Sent(to, claims[0].firing(action)))
            return [None]

        return Outside(run, concurrency=100)
