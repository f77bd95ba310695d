"""What the ways of running a chunk have in common: transactional, leased and remote."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lapse_runtime import metrics
from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import Throttle, log
from lapse_runtime.postgres.pool import GOOD_GUEST, INDEXED_PLANS, local_settings
from lapse_runtime.store.claims import Attempt
from lapse_schemas.hints import Key
from lapse_worker.dispatch.binding import Binding
from lapse_worker.dispatch.capacity import Share
from lapse_worker.dispatch.due_queue import DueQueue
from lapse_worker.dispatch.starts import Starts
from lapse_worker.sources.timers import TimerSource
from lapse_worker.transactional.session_changes import FunctionCache

CLAIM_SETTINGS = GOOD_GUEST + local_settings(
    **INDEXED_PLANS,
    idle_in_transaction_session_timeout="'5s'",  # frees the locks of a frozen worker
)


class Busy(Exception):
    """The fleet is already running as many as the action's `concurrency` allows."""


class Broken(Exception):
    """The definition is at fault, and no row."""


@dataclass(frozen=True)
class Resources:
    """What one source's loop gives its executors."""

    node: Node
    starts: Starts
    functions: FunctionCache
    queue: DueQueue
    share: Share
    wake: Callable[[], None]  # says that there may be room, or something new in the queue
    pause: Callable[[float], None]  # starts nothing of this source for some seconds
    isolate: Callable[[Key, float | None], None]  # runs a suspect, with its probation
    run_next: Callable[[Sequence[Key], int], None]  # queues slots, due then, whose turn has come
    hand_over: Callable[[str, list[int]], None]  # offers new timers to their action's own loop


class Executor:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._node = resources.node
        self._queue = resources.queue
        self._share = resources.share
        self._throttle = Throttle(5)

    async def conclude(self, binding: Binding[Any, Any], attempts: Sequence[Attempt]) -> None:
        """What follows once outcomes have committed."""
        if not attempts:
            return
        self._node.broken.clear(binding.id, "claim")
        self._measure(binding, attempts)
        if isinstance(binding.source, TimerSource):
            with suppress(Exception):  # only a short cut: the scan finds them too
                for timer, due in await binding.source.next_in_line(attempts):
                    self._resources.run_next([timer], due)
        await binding.hooks.after(attempts)

    def _measure(self, binding: Binding[Any, Any], attempts: Sequence[Attempt]) -> None:
        source = str(binding.id)
        outcomes = Counter([attempt.outcome for attempt in attempts])
        for outcome, count in outcomes.items():
            metrics.OUTCOMES.labels(source, outcome).inc(count)
        ran = attempts
        if len(attempts) > outcomes["done"]:
            ran = [each for each in attempts if each.outcome not in {"skipped", "missed"}]
            self._log_failure(attempts, binding.policy.kind == "python" and bool(binding.action))
        if ran:
            # A schedule's firing that has no plan was asked for by hand, perhaps for last year.
            dues = [
                claim.due_at.timestamp() * 1e6
                for each in ran
                if (claim := each.claim).attempt == 1 and (claim.plan or claim.origin != "schedule")
            ]
            started = ran[0].started
            metrics.LATENESS.observe(
                source, started, binding.source.late_from(sorted(dues), started)
            )
            spent = sum([each.ended - each.started for each in ran])
            metrics.ACTION_SECONDS.labels(source).observe(spent / len(ran) / 1e6)

    def _log_failure(self, attempts: Sequence[Attempt], has_handler: bool) -> None:
        """A sample only: history has every one. A parked firing is an error, so Sentry takes it.

        Only a handler's traceback is given, since Sentry sends its variables, and a webhook's hold
        secrets.
        """
        for each in attempts:
            if each.outcome in {"failed", "parked"} and self._throttle.allows(each.outcome):
                error, claim = each.result, each.claim
                is_bug = isinstance(error, Exception) and not hasattr(error, "sqlstate")
                (log.error if each.is_final else log.warning)(
                    "firing parked" if each.is_final else "attempt failed",
                    source=claim.source,
                    key=claim.key,
                    attempt=claim.attempt,
                    error=each.error,
                    exc_info=error if is_bug and has_handler else None,
                )
