"""Structured logs: text on a terminal, JSON elsewhere."""

import logging
import sys
import time
from typing import Any

import structlog
from structlog.typing import EventDict

from lapse_schemas.settings import Settings

log: structlog.stdlib.BoundLogger = structlog.get_logger("lapse")


def configure(settings: Settings, instance: str) -> None:
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        lambda _, __, event: {**event, "instance": instance},
        structlog.processors.format_exc_info,  # without locals, which may be secrets
    ]
    structlog.configure(
        processors=[_to_record],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[_from_record, *shared],
            processor=structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty())
            if as_text
            else structlog.processors.JSONRenderer(ensure_ascii=False),
        )
    )
    logging.basicConfig(handlers=[handler], level=settings.log_level.upper(), force=True)
    logging.captureWarnings(True)
    # It logs every retry of an outage, many times a second, where our loops report the outage once.
    # At its own DEBUG it logs whole requests, which hold passwords and payloads.
    is_debugging = settings.log_level == "debug"
    logging.getLogger("aiokafka").setLevel(logging.INFO if is_debugging else logging.CRITICAL)


def _to_record(_: object, __: str, event: EventDict) -> tuple[tuple[str], dict[str, Any]]:
    """Log an ordinary record, with its exception, which tools such as Sentry know how to read.

    They group records by message, so that names the source.
    """
    message = f"{event['event']}: {event['source']}" if "source" in event else event["event"]
    return (message,), {"exc_info": event.pop("exc_info", None), "extra": {"lapse": event}}


def _from_record(_: object, __: str, event: EventDict) -> EventDict:
    return {**event, **getattr(event["_record"], "lapse", {})}


class Throttle:
    """Lets each topic be logged once in a while, so that a lasting fault cannot flood the log."""

    def __init__(self, seconds: float = 30) -> None:
        self._seconds = seconds
        self._quiet_until: dict[object, float] = {}

    def allows(self, topic: object = None) -> bool:
        now = time.monotonic()
        if self._quiet_until.get(topic, 0) > now:
            return False
        self._quiet_until[topic] = now + self._seconds
        return True
