"""Conditions that need a person. Status, the console, alerts and a metric all show this one list.

Each module here has a `find(db)` for its own feature, cheap enough to run every second.
"""

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.concerns import (
    breaker,
    bypass,
    events,
    left_alone,
    setbacks,
    table_keys,
    unclaimed,
)
from lapse_runtime.store.concerns.concern import Concern

__all__ = ["Concern", "find"]

_FEATURES = breaker, bypass, events, left_alone, setbacks, table_keys, unclaimed


async def find(db: Database) -> list[Concern]:
    return [concern for feature in _FEATURES for concern in await feature.find(db)]
