"""`[alerts]`: where to say that something needs a person."""

from datetime import timedelta

from lapse_schemas.definitions.base import Definition
from lapse_schemas.definitions.endpoints import Url
from lapse_schemas.units import Duration, PositiveDuration


class Alerts(Definition):
    webhook: Url
    stalled_after: PositiveDuration = timedelta(minutes=1)
    settle: Duration = timedelta(seconds=10)  # how long a fault, or its absence, must last
    quiet: Duration = timedelta(minutes=1)  # the least time between two messages
