"""Sending what the channel has not been told yet, as one message for the whole fleet."""

import os
import re
from datetime import timedelta
from typing import NamedTuple

lazy import aiohttp  # slow to import, and most producers never send an alert

from lapse_producer.alerts.message import compose
from lapse_runtime.fleet.node import Node
from lapse_runtime.store import alerts as store
from lapse_schemas.definitions import Alerts
from lapse_schemas.definitions.endpoints import expand
from lapse_schemas.errors import LapseError

TIMEOUT = timedelta(seconds=10)
FIRST_RETRY = timedelta(seconds=3)  # doubled at each refusal
LONGEST_REST = timedelta(minutes=5)


class _Refusal(NamedTuple):
    problem: str
    retry_after: timedelta = timedelta(0)


async def send_news(node: Node, alerts: Alerts) -> None:
    try:
        url = expand(alerts.webhook, os.environ)
    except LapseError as error:
        return node.broken.report("alerts", "address", str(error))
    db = node.db
    if not await store.news(db, alerts.settle):
        return node.broken.clear("alerts", "webhook")
    if (refusals := await store.take_turn(db, 2 * TIMEOUT)) is not None:
        # Read again now that the turn is ours, since another producer may just have had one.
        news = await store.news(db, alerts.settle)
        if news and (refusal := await _post(url, compose(db.namespace, news))):
            rest = min(max(FIRST_RETRY * 2 ** min(refusals, 10), refusal.retry_after), LONGEST_REST)
            await store.note_refusal(db, refusal.problem, rest)
        else:
            await store.end_turn(db, news, alerts.quiet)
    if problem := await store.last_refusal(db):
        return node.broken.report(
            "alerts", "webhook", f"The webhook {problem}. Lapse keeps trying."
        )
    return node.broken.clear("alerts", "webhook")


async def _post(url: str, message: dict[str, object]) -> _Refusal | None:
    """What went wrong, if anything did. An error's own text may quote the URL, a secret."""
    timeout = aiohttp.ClientTimeout(total=TIMEOUT.total_seconds())
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as client,
            client.post(url, json=message, allow_redirects=False) as response,
        ):
            if response.status < 300:
                return None
            seconds = re.match(r"[0-9]{0,6}", response.headers.get("retry-after", ""))
            wait = timedelta(seconds=int((seconds and seconds[0]) or 0))
            return _Refusal(f"answered {response.status}", wait)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return _Refusal(f"cannot be reached ({type(error).__name__})")
