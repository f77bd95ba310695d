"""Lapse makes things happen at their deadline, once, however many copies of it run."""

from typing import TYPE_CHECKING

from lapse.timers import Timer, cancel_timer, cancel_timers, set_timer, set_timers
from lapse_schemas.cron import next_firings
from lapse_schemas.errors import LapseError
from lapse_schemas.firing import Firing, GiveUp, RetryAfter, Veto

if TYPE_CHECKING:
    from lapse_worker.handlers.app import App
else:

    def __getattr__(name):
        """`App` brings in pydantic, which setting a timer or printing help has no use for."""
        if name != "App":
            raise AttributeError(f"module 'lapse' has no attribute {name!r}")
        from lapse_worker.handlers.app import App

        return App


__all__ = [
    "App",
    "Firing",
    "GiveUp",
    "LapseError",
    "RetryAfter",
    "Timer",
    "Veto",
    "cancel_timer",
    "cancel_timers",
    "next_firings",
    "set_timer",
    "set_timers",
]
