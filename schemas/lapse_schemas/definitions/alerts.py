"""`[alerts]`: where to say that something needs a person."""

from lapse_schemas.definitions.base import Definition
from lapse_schemas.definitions.endpoints import Url


class Alerts(Definition):
    webhook: Url
