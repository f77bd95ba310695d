"""Sending what the channel has not been told yet, as one message for the whole fleet."""

import os
from datetime import timedelta

from lapse_producer.alerts.message import News, compose
from lapse_runtime.fleet.node import Node
from lapse_schemas.definitions import Alerts
from lapse_schemas.definitions.endpoints import expand
from lapse_schemas.errors import LapseError

TIMEOUT = timedelta(seconds=10)
RETRY_AFTER = timedelta(seconds=3)

# Failures that go on piling up are told again, each hour at most.
_NEWS = """
SELECT * FROM (
    SELECT kind, subject, detail, size,
           told_at IS NULL OR size > told_size AND told_at < now() - interval '1h' AS is_untold,
           (gone_since <= now() - $1::interval) IS TRUE AS is_over
    FROM lapse.alert WHERE since <= now() - $1::interval
) settled WHERE is_untold OR is_over ORDER BY is_over, kind, subject
"""
_TOLD = """
WITH told AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::boolean[])
                  AS told (kind, subject, size, is_over)
), closed AS (
    DELETE FROM lapse.alert WHERE (kind, subject, true) IN (SELECT kind, subject, is_over FROM told)
)
UPDATE lapse.alert SET told_at = now(), told_size = told.size FROM told
WHERE (alert.kind, alert.subject) = (told.kind, told.subject) AND NOT is_over
"""
_NEXT_TURN = "UPDATE lapse.alert_turn SET next_at = now() + $1::interval"


async def send_news(node: Node, alerts: Alerts) -> None:
    try:
        url = expand(alerts.webhook, os.environ)
    except LapseError as error:
        return node.broken.report("alerts", "address", str(error))
    db = node.db
    if not await db.fetch(f"{_NEWS} LIMIT 1", alerts.settle):
        return None
    if not await db.execute(f"{_NEXT_TURN} WHERE next_at <= now()", 2 * TIMEOUT):
        return None
    # Read again now that the turn is ours, since another producer may just have had one.
    news = [News(*row) for row in await db.fetch(_NEWS, alerts.settle)]
    if news and (refusal := await _post(url, compose(db.namespace, news))):
        node.broken.report("alerts", "webhook", f"The webhook {refusal}. Lapse keeps trying.")
        await db.execute(_NEXT_TURN, RETRY_AFTER)
        return None
    node.broken.clear("alerts", "webhook")
    fields = "kind", "subject", "size", "is_over"
    async with db.transaction() as session:
        await session.execute(_TOLD, *([getattr(each, name) for each in news] for name in fields))
        await session.execute(_NEXT_TURN, alerts.quiet)
    return None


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
