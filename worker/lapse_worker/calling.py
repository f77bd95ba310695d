"""Calling users' functions, `async def` or plain, and judging what they raise."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from lapse_runtime import faults
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.definitions.action import Retried
from lapse_schemas.firing import GiveUp, RetryAfter, Veto
from lapse_schemas.units import format_duration
from lapse_worker.app import is_async

LONGEST_RETRY_AFTER = 24 * 3600
# Each action's concurrency is what limits threads. This leaves room for those that timed out and
# cannot be stopped.
_THREADS = ThreadPoolExecutor(10_000, "handler")


def awaitable(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    if is_async(function):
        return function

    async def in_thread(*arguments: object) -> Any:
        run = contextvars.copy_context().run
        result = await asyncio.get_running_loop().run_in_executor(
            _THREADS, run, function, *arguments
        )
        # A plain decorator around an `async def` returns the work, not yet done.
        return await result if inspect.isawaitable(result) else result

    return in_thread


def is_being_cancelled() -> bool:
    """Tells our own cancellation from a CancelledError that a handler merely let through."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def timed_out(timeout: timedelta) -> TimeoutError:
    return TimeoutError(f"ran for longer than its `timeout` of {format_duration(timeout)}")


def judge(claim: Claim, error: BaseException, policy: Retried, started: int, ended: int) -> Attempt:
    """The outcome of an attempt that raised."""
    if isinstance(error, Veto):
        return Attempt(claim, "vetoed", started, ended, faults.error_text(error), result=error)
    pause = None if isinstance(error, GiveUp) else policy.pause_after(claim.failures + 1)
    if pause is None:
        return Attempt(claim, "parked", started, ended, faults.error_text(error), result=error)
    if isinstance(error, RetryAfter):
        pause = max(pause, timedelta(seconds=min(LONGEST_RETRY_AFTER, max(0, error.seconds))))
    return Attempt(claim, "failed", started, ended, faults.error_text(error), pause, error)
