"""An expiry's `rate`. One producer scans an expiry, so its limit is the fleet's."""

import math
import time

HANDOVER = 1.0  # by then a source's last owner has heard of the new one, and stopped


class RateLimit:
    """A token bucket that holds a tenth of a second's worth."""

    def __init__(self, per_second: float, *, may_be_handed_over: bool) -> None:
        self._per_second = per_second
        self._most = 1 + per_second / 10
        self._tokens = 1.0 - (HANDOVER * per_second if may_be_handed_over else 0)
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
