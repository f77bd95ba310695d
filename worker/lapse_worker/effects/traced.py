"""Effects with a span around each attempt. They are used only while tracing is on."""

from collections.abc import Sequence
from dataclasses import replace

from lapse_runtime import tracing
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claims import Claim
from lapse_worker.effects import Inside, Outside, Remote
from lapse_worker.transactional.guest import Guest


def traced(action: str, effect: Inside | Outside | Remote) -> Inside | Outside | Remote:
    """A remote attempt's span is for the service to make."""
    if isinstance(effect, Remote) or not tracing.is_on():
        return effect
    if isinstance(effect, Inside):
        return _TracedInside(action, effect)

    async def run(claims: Sequence[Claim]) -> Sequence[object]:
        with tracing.attempt_spans(action, claims) as results:
            results += await effect.run(claims)
            return results

    return replace(effect, run=run)


class _TracedInside(Inside):
    def __init__(self, action: str, effect: Inside) -> None:
        self._action = action
        self._effect = effect
        self.batching, self.takes_many = effect.batching, effect.takes_many
        self.is_batch_handler, self.runs_python = effect.is_batch_handler, effect.runs_python
        self.settings = effect.settings

    async def run(self, guest: Guest, claims: Sequence[Claim]) -> object:
        with tracing.attempt_spans(self._action, claims):
            return await self._effect.run(guest, claims)

    async def probe(self, session: Session) -> None:
        await self._effect.probe(session)
