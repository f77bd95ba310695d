"""Lapse makes things happen at their deadline, once, however many copies of it run."""

from lapse.timers import Timer, cancel_timer, cancel_timers, set_timer, set_timers
from lapse_schemas.cron import next_firings
from lapse_schemas.errors import LapseError
from lapse_schemas.firing import Firing, GiveUp, RetryAfter, Veto

# It brings in pydantic, which setting a timer or printing help has no use for.
lazy from lapse_worker.handlers.app import App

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
