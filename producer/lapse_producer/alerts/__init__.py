"""Telling a chat channel what needs a person, and when it no longer does.

Faults are kept in a table until the webhook has accepted them, and a message is composed when it
is sent. So an outage of the webhook loses nothing, and ends in one message rather than a flood.
"""

from lapse_producer.alerts.sending import send_news
from lapse_producer.alerts.watching import note_faults
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import repeat, running
from lapse_schemas.definitions import Alerts, Ref

REST = 1.0


async def run_alerts(node: Node) -> None:
    async def watch() -> None:
        if alerts := _ours(node):
            await note_faults(node.db, alerts)

    async def send() -> None:
        if alerts := _ours(node):
            await send_news(node, alerts)

    async with running(repeat("alert watch", watch, REST), repeat("alert sending", send, REST)):
        await node.stopping.wait()


def _ours(node: Node) -> Alerts | None:
    alerts = node.catalog.definitions.get(Ref("alerts"))
    return alerts if isinstance(alerts, Alerts) and node.owns("alerts") else None
