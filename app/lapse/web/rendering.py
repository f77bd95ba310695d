"""Templates, and how values are written in them."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

import jinja2
from fastapi import Request
from starlette.responses import HTMLResponse

from lapse.operations.json_output import to_json
from lapse.operations.reports.runs import OUTCOMES
from lapse.operations.reports.status import COUNTED_LIVE
from lapse.operations.searching import Source
from lapse_runtime.fleet.node import Node
from lapse_schemas.zones import parse_zone


def render(
    request: Request, template: str, status_code: int = 200, **given: object
) -> HTMLResponse:
    node: Node = request.app.state.node
    holder = getattr(request.state, "holder", None)
    page = _templates.get_template(f"{template}.html").render(
        path=request.scope["path"],
        query=dict(request.query_params),
        namespace_name=node.settings.namespace,
        holder=holder,
        may_edit=bool(holder and holder.role != "viewer"),
        csrf=getattr(request.state, "csrf", ""),
        zone=zone_of(request),
        now=node.clock.now(),
        **given,
    )
    return HTMLResponse(page, status_code)


def zone_of(request: Request) -> ZoneInfo:
    """The zone that times are shown in. The browser sets it, and may name one that we refuse."""
    with suppress(ValueError):
        return parse_zone(request.cookies.get("lapse-zone", "UTC"))
    return parse_zone("UTC")


def span(seconds: float) -> str:
    """A length of time, as roughly as a person would say it."""
    seconds = abs(seconds)
    if seconds < 0.0005:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.2g} s"
    for symbol, length, below in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 48)):
        if seconds < length * below:
            return f"{seconds / length:.0f} {symbol}"
    return f"{seconds / 86_400:,.0f} days"


def relative(instant: datetime, now: datetime) -> str:
    seconds = round((instant - now).total_seconds())
    return (
        "now" if not seconds else f"in {span(seconds)}" if seconds > 0 else f"{span(seconds)} ago"
    )


def local(instant: datetime, zone: ZoneInfo, now: datetime) -> str:
    there = instant.astimezone(zone)
    year = "" if there.year == now.year else f" {there.year}"
    return f"{there:%a} {there.day} {there:%b}{year}, {there:%H:%M:%S %Z}"


def number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def counted(count: int | None) -> str:
    return number(count) + "+" * ((count or 0) >= COUNTED_LIVE)


def json_text(value: object, indent: int = 0) -> str:
    """Unlike Jinja's `tojson`, this leaves every script readable. The page escapes it."""
    return to_json(value, indent)


def link(path: str, /, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("lapse.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    each.__name__: each for each in (span, relative, local, number, counted, json_text)
}
_templates.filters["segment"] = partial(quote, safe="")
_templates.globals |= {"link": link, "subject": Source, "outcomes": OUTCOMES}
