"""The `rate` of an expiry or an action.

One producer scans all that a rate covers, and every attempt starts from a scan, retries included.
So what that producer sends is what the fleet does.
"""

import math
import time
from weakref import WeakValueDictionary

from lapse_runtime.fleet.node import Node
from lapse_schemas.hints import SourceId
from lapse_schemas.units import per_second

HANDOVER = 1.0  # by then a source's last owner has heard of the new one, and stopped


class RateLimit:
    """A token bucket that holds a tenth of a second's worth."""

    def __init__(self, a_second: float, *, may_be_handed_over: bool) -> None:
        self._per_second = a_second
        self._most = 1 + a_second / 10
        self._tokens = 1.0 - (HANDOVER * a_second if may_be_handed_over else 0)
        self._counted_at = time.monotonic()

    def available(self, unanswered: int) -> int:
        """Keys that pile up while workers are away would all fire at once on their return."""
        self._refill()
        if self._tokens < self._most / 4:  # or each query would fetch only a handful of rows
            return 0
        return max(0, min(int(self._tokens), math.ceil(self._per_second / 2) - unanswered))

    def spend(self, keys: int) -> None:
        self._refill()  # a full bucket earned nothing while the keys were being read
        self._tokens -= keys

    def _refill(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._most, self._tokens + (now - self._counted_at) * self._per_second)
        self._counted_at = now


_in_use: WeakValueDictionary[tuple[str, SourceId, str], RateLimit] = WeakValueDictionary()


def limits_on(node: Node, source: SourceId) -> list[RateLimit]:
    """The source's own limit, and that of its action, which other sources may share."""
    catalog, rates = node.catalog, {}
    if source not in catalog.sources:
        return []
    if rate := catalog.sources[source].expiry.rate:
        rates[source] = rate
    if (action := catalog.action_run_by(source)) and (rate := catalog.actions[action].rate):
        rates[SourceId("action", action)] = rate
    producers = sum(peer.role in {"producer", "standalone"} for peer in node.heartbeat.peers)
    return [
        _in_use.setdefault(
            (node.name, limited, rate),
            RateLimit(per_second(rate), may_be_handed_over=producers > 1),
        )
        for limited, rate in rates.items()
    ]
