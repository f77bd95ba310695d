"""The definitions that `lapse apply` stores, one model for each section of the file."""

from typing import Literal, NamedTuple

from lapse_schemas.definitions.action import Action
from lapse_schemas.definitions.alerts import Alerts
from lapse_schemas.definitions.base import Definition, Fields
from lapse_schemas.definitions.calendar import Calendar
from lapse_schemas.definitions.events import Commands, Subscription
from lapse_schemas.definitions.expiry import Expiry, Shape
from lapse_schemas.definitions.schedule import Schedule

Kind = Literal["action", "expiry", "calendar", "schedule", "subscription", "commands", "alerts"]

MODELS: dict[Kind, type[Definition]] = {
    "action": Action,
    "expiry": Expiry,
    "calendar": Calendar,
    "schedule": Schedule,
    "subscription": Subscription,
    "commands": Commands,
    "alerts": Alerts,
}
UNNAMED: set[Kind] = {"commands", "alerts"}  # sections that stand once; their name is ""


class Ref(NamedTuple):
    kind: Kind
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}.{self.name}" if self.name else self.kind


__all__ = [
    "MODELS",
    "UNNAMED",
    "Action",
    "Alerts",
    "Calendar",
    "Commands",
    "Definition",
    "Expiry",
    "Fields",
    "Kind",
    "Ref",
    "Schedule",
    "Shape",
    "Subscription",
]
