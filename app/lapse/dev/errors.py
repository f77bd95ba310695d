"""What can go wrong with a private server. The messages are written for the user."""

from lapse_schemas.errors import LapseError


class DevError(LapseError):
    """A private server could not be installed or started."""


class KafkaUnavailable(DevError):
    """Kafka, or the Java that it runs on, could not be fetched."""
