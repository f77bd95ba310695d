"""Timers in Django's transactions, and remote actions whose ORM writes commit exactly once.

Add "lapse.django" to INSTALLED_APPS, put handlers in each app's `jobs.py`, and run
`manage.py lapse_run`. The settings LAPSE_DATABASE and LAPSE_NAMESPACE are optional.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db import connections

from lapse import timers
from lapse.django.running import DjangoJobs
from lapse.timers import Timer, TimerKey

__all__ = ["action", "cancel_timer", "cancel_timers", "jobs", "set_timer", "set_timers"]

jobs = DjangoJobs()
action = jobs.action


def set_timer(key: TimerKey, action: str, at: datetime, payload: Any = None) -> None:
    """Run `action` at `at`. Inside `atomic`, the timer commits or rolls back with it."""
    timers.set_timer(connections[jobs.alias], key, action, at, payload, namespace=jobs.namespace)


def set_timers(many: Iterable[Timer], action: str) -> None:
    timers.set_timers(connections[jobs.alias], many, action, namespace=jobs.namespace)


def cancel_timer(key: TimerKey, action: str) -> bool:
    """False if there is no such timer, or if it was already claimed."""
    return bool(cancel_timers([key], action))


def cancel_timers(keys: Iterable[TimerKey], action: str) -> int:
    conn = connections[jobs.alias]
    return int(timers.cancel_timers(conn, keys, action, namespace=jobs.namespace))
