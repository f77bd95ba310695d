"""OpenTelemetry spans for attempts, and the `traceparent` that ties them to other services.

Lapse configures nothing, and imports nothing until the process has a tracer provider of its own.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

lazy from opentelemetry import context, trace
lazy from opentelemetry.trace import Span
lazy from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from lapse_schemas.firing import Origin, Veto

_HEADER = "traceparent"
# The `traceparent` of each attempt's span that is open in this task, by firing id.
_open: ContextVar[dict[str, str | None] | None] = ContextVar("attempt_spans", default=None)


class Traced(Protocol):
    firing_id: str
    key: str
    origin: Origin
    source: str
    attempt: int
    traceparent: str | None  # of the span that set its timer


def is_on() -> bool:
    if "opentelemetry.trace" not in sys.modules:
        return False
    placeholders = trace.ProxyTracerProvider, trace.NoOpTracerProvider
    return not isinstance(trace.get_tracer_provider(), placeholders)


def current_traceparent() -> str | None:
    if "opentelemetry.trace" not in sys.modules:
        return None
    return _traceparent(sys.modules["opentelemetry.trace"].get_current_span())


def outgoing_traceparent(firing: Traced) -> str | None:
    """What a webhook or event carries: its attempt's span, or else the one that set its timer."""
    spans = _open.get()
    return (spans and spans.get(firing.firing_id)) or firing.traceparent


@contextmanager
def attempt_spans(action: str, firings: Sequence[Traced]) -> Iterator[list[object]]:
    """A span for each firing. A firing that runs alone has its span made the current one.

    An error fails them all. To fail only some, put each one's result in the list that is yielded.
    """
    spans = [_start(action, firing) for firing in firings]
    ids = [firing.firing_id for firing in firings]
    opened = _open.set(dict(zip(ids, map(_traceparent, spans), strict=True)))
    current = spans[0] if len(spans) == 1 else trace.INVALID_SPAN
    results: list[object] = []
    try:
        with trace.use_span(current, record_exception=False, set_status_on_exception=False):
            yield results
    except BaseException as error:
        results[:] = [error] * len(spans)
        raise
    finally:
        _open.reset(opened)
        for span, result in zip(spans, results, strict=False):
            # Only the class: messages can quote rows. History has the rest.
            if isinstance(result, BaseException) and not isinstance(result, Veto):
                span.set_attribute("error.type", type(result).__name__)
                span.set_status(trace.StatusCode.ERROR)
        for span in spans:
            span.end()


def _start(action: str, firing: Traced) -> Span:
    """It starts a trace of its own, since a timer may fire months after the request that set it."""
    carried = TraceContextTextMapPropagator().extract({_HEADER: firing.traceparent or ""})
    setter = trace.get_current_span(carried).get_span_context()
    return trace.get_tracer("lapse").start_span(
        action,
        context.Context(),
        trace.SpanKind.CONSUMER,
        links=[trace.Link(setter)] if setter.is_valid else [],
        attributes={
            "lapse.firing_id": firing.firing_id,
            "lapse.key": firing.key,
            "lapse.origin": firing.origin,
            "lapse.source": firing.source,
            "lapse.attempt": firing.attempt,
        },
    )


def _traceparent(span: Span) -> str | None:
    ids = span.get_span_context()
    if not ids.is_valid:
        return None
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
