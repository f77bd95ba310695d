"""Sending what the channel has not been told yet, as one message for the whole fleet."""

import os
from datetime import timedelta

from lapse_producer.alerts.message import compose
from lapse_runtime.fleet.node import Node
from lapse_runtime.store import alerts as store
from lapse_schemas.definitions import Alerts
from lapse_schemas.definitions.endpoints import expand
from lapse_schemas.errors import LapseError

TIMEOUT = timedelta(seconds=10)
RETRY_AFTER = timedelta(seconds=3)


async def send_news(node: Node, alerts: Alerts) -> None:
    try:
        url = expand(alerts.webhook, os.environ)
    except LapseError as error:
        return node.broken.report("alerts", "address", str(error))
    db = node.db
    if not (await store.news(db, alerts.settle) and await store.take_turn(db, 2 * TIMEOUT)):
        return None
    # Read again now that the turn is ours, since another producer may just have had one.
    news = await store.news(db, alerts.settle)
    if news and (refusal := await _post(url, compose(db.namespace, news))):
        node.broken.report("alerts", "webhook", f"The webhook {refusal}. Lapse keeps trying.")
        return await store.end_turn(db, [], RETRY_AFTER)
    node.broken.clear("alerts", "webhook")
    return await store.end_turn(db, news, alerts.quiet)


async def _post(url: str, message: dict[str, object]) -> str | None:
    """What went wrong, if anything did. An error's own text may quote the URL, a secret."""
    import aiohttp  # slow to import, and most producers never send an alert

    timeout = aiohttp.ClientTimeout(total=TIMEOUT.total_seconds())
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as client,
            client.post(url, json=message, allow_redirects=False) as response,
        ):
            return None if response.status < 300 else f"answered {response.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return f"cannot be reached ({type(error).__name__})"
