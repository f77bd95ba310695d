"""Cron expressions in the Unix, Spring and Quartz dialects."""

from lapse_schemas.cron.dialects import MAX_LENGTH, parse
from lapse_schemas.cron.fields import Dialect
from lapse_schemas.cron.firings import merged, next_firings
from lapse_schemas.cron.schedule import Cron

__all__ = ["MAX_LENGTH", "Cron", "Dialect", "merged", "next_firings", "parse"]
