"""`lapse.App`: the user's handlers, hooks and shared resources."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, Literal, get_args

from lapse_schemas.definitions import Action
from lapse_schemas.definitions.base import check_name
from lapse_schemas.errors import did_you_mean
from lapse_worker.handlers.parameters import check_parameters

Event = Literal["fired", "veto", "before_run", "after_run", "missed", "gave_up"]
Lifespan = Callable[["App"], AbstractAsyncContextManager[Any]]

DEFAULT_BATCH = 500
_HOOK_PARAMETERS = {"after_run": ("firing", "result", "error"), "gave_up": ("firing", "error")}


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    transactional: bool
    batch: int | None  # the most firings in a list, or None if it takes one at a time
    options: Action


@dataclass(frozen=True)
class Hook:
    event: Event
    function: Callable[..., Any]
    action: str | None


def is_async(function: Callable[..., Any]) -> bool:
    candidates = function, type(function).__call__
    return any(map(inspect.iscoroutinefunction, candidates))


class App:
    """Point a worker at one with `LAPSE_APP=module:attribute`.

    `lifespan(app)` is an async context manager that is open while the worker runs. It may put
    shared resources on `app.state`.
    """

    def __init__(self, *, lifespan: Lifespan | None = None) -> None:
        self.handlers: dict[str, Handler] = {}
        self.hooks: list[Hook] = []
        self.state = SimpleNamespace()
        self._lifespan = lifespan

    def action[Function: Callable[..., Any]](
        self,
        name: str,
        *,
        transactional: bool = False,
        batch: bool | int = False,
        retries: int | None = None,
        backoff: str | timedelta | None = None,
        max_backoff: str | timedelta | None = None,
        timeout: str | timedelta | None = None,
        concurrency: int | None = None,
        too_late: str | timedelta | None = None,
    ) -> Callable[[Function], Function]:
        """Register a handler. `[action.<name>]` in a definitions file overrides these options."""
        if not isinstance(name, str):
            raise TypeError('An action needs a name. Write @app.action("its_name").')
        if not 0 <= batch <= 10_000:
            raise ValueError("batch must be True, or the most firings in a list, up to 10,000.")
        options = Action.parse(
            {
                "retries": retries,
                "backoff": backoff,
                "max_backoff": max_backoff,
                "timeout": timeout,
                "concurrency": concurrency,
                "too_late": too_late,
            },
            f"action.{check_name(name)}",
        )

        def register(function: Function) -> Function:
            if name in self.handlers:
                raise ValueError(f"The action {name!r} already has a handler.")
            if transactional and not is_async(function):
                raise TypeError(f"The transactional handler of {name!r} must be `async def`.")
            first = "firings" if batch else "firing"
            check_parameters(function, (first, "db") if transactional else (first,))
            size = DEFAULT_BATCH if batch is True else batch or None
            self.handlers[name] = Handler(function, transactional, size, options)
            return function

        return register

    def on[Function: Callable[..., Any]](
        self, event: Event, *, action: str | None = None
    ) -> Callable[[Function], Function]:
        """Register a hook, for one action or for all."""
        if event not in (events := get_args(Event)):
            cure = did_you_mean(str(event), events) or f" The events are: {', '.join(events)}."
            raise ValueError(f"{event!r} is not an event.{cure}")

        def register(function: Function) -> Function:
            check_parameters(function, _HOOK_PARAMETERS.get(event, ("firing",)))
            self.hooks.append(Hook(event, function, action))
            return function

        return register

    def lifespan(self) -> AbstractAsyncContextManager[Any]:
        return self._lifespan(self) if self._lifespan else nullcontext()

    def announced(self) -> dict[str, bool]:
        """Each handler's name, and whether it is transactional."""
        return {name: handler.transactional for name, handler in self.handlers.items()}

    def vetoes(self) -> list[tuple[str, str]]:
        """Each `veto` hook's action and name. "" stands for all that are not Python handlers."""
        return [
            (action, getattr(hook.function, "__name__", type(hook.function).__name__))
            for hook in self.hooks
            if hook.event == "veto"
            for action in ([hook.action] if hook.action else ["", *self.handlers])
        ]
