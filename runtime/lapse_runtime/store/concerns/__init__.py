"""Conditions that need a person. Status, the console, alerts and a metric all show this one list.

Each module here has a `find(db)` for its own feature, cheap enough to run every second.
"""

from importlib import import_module
from pkgutil import iter_modules

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.concerns.concern import Concern

__all__ = ["Concern", "find"]

_FEATURES = [
    import_module(f"{__name__}.{module.name}")
    for module in iter_modules(__path__)
    if module.name != "concern"
]


async def find(db: Database) -> list[Concern]:
    return [concern for feature in _FEATURES for concern in await feature.find(db)]
