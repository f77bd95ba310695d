"""Cron expressions, as Unix, Spring, Quartz, Kubernetes, Jenkins and EventBridge write them."""

from lapse_schemas.cron.dialects import MAX_LENGTH, parse
from lapse_schemas.cron.fields import Dialect
from lapse_schemas.cron.firings import merged, next_firings, zone_of
from lapse_schemas.cron.schedule import Cron, Move

__all__ = ["MAX_LENGTH", "Cron", "Dialect", "Move", "merged", "next_firings", "parse", "zone_of"]
