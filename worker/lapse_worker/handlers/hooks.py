"""Running an action's hooks."""

import asyncio
from collections.abc import Sequence

from lapse_runtime.logs import Throttle, log
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.errors import LapseError
from lapse_schemas.firing import Firing, Veto
from lapse_worker.handlers import threads
from lapse_worker.handlers.app import App, Event
from lapse_worker.handlers.calling import awaitable, cancellations, is_our_cancellation

TIMEOUT = 10
MOST_HANGING = 32  # threads of hooks that have timed out; beyond this, hooks are not called
_REMEMBERED = 20_000

_hanging: set[asyncio.Future[object]] = set()


class Hooks:
    def __init__(self, app: App, action: str | None) -> None:
        self._action = action or ""
        self._hooks = [hook for hook in app.hooks if action and hook.action in {None, action}]
        self.any_before = any(hook.event in {"fired", "veto", "before_run"} for hook in self._hooks)
        # A batch that is split runs again, but its attempts are the same ones.
        self._vetoed: dict[tuple[str, int], bool] = {}
        self._throttle = Throttle()

    async def before(self, claim: Claim) -> None:
        """Raises Veto if a hook says so. If a veto hook itself fails, so does the attempt."""
        attempt = claim.firing_id, claim.attempt
        if attempt not in self._vetoed:
            firing = claim.firing(self._action)
            await self._notify("fired", firing)
            vetoed = await self._is_vetoed(firing)
            if not vetoed:
                await self._notify("before_run", firing)
            if len(self._vetoed) >= _REMEMBERED:
                self._vetoed.clear()
            self._vetoed[attempt] = vetoed
        if self._vetoed.get(attempt):
            raise Veto("by a hook")

    async def after(self, attempts: Sequence[Attempt]) -> None:
        """Called once the outcomes have committed."""
        for attempt in attempts if self._hooks else ():
            self._vetoed.pop((attempt.claim.firing_id, attempt.claim.attempt), None)
            try:
                firing = attempt.claim.firing(self._action)
            except ValueError, RecursionError:  # the payload is what made it fail
                continue
            match attempt.outcome:
                case "done":
                    await self._notify("after_run", firing, attempt.result, None)
                case "failed" | "parked":
                    error = attempt.result or LapseError(attempt.error)
                    await self._notify("after_run", firing, None, error)
                    if attempt.outcome == "parked":
                        await self._notify("gave_up", firing, error)
                case "missed":
                    await self._notify("missed", firing)

    async def _is_vetoed(self, firing: Firing) -> bool:
        for hook in self._hooks:
            if hook.event == "veto" and await awaitable(hook.function)(firing):
                return True
        return False

    async def _notify(self, event: Event, *arguments: object) -> None:
        for hook in self._hooks:
            if hook.event == event and len(_hanging) < MOST_HANGING:
                earlier = cancellations()
                try:
                    async with asyncio.timeout(TIMEOUT):
                        await awaitable(hook.function)(*arguments)
                except BaseException as error:
                    if is_our_cancellation(error, earlier):
                        raise
                    if thread := threads.left_running():
                        _hanging.add(thread)
                        thread.add_done_callback(_hanging.discard)
                    if self._throttle.allows(hook):
                        log.exception("a hook failed", hook=event, action=self._action)
