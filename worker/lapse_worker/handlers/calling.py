"""Calling users' functions, `async def` or plain, and judging what they raise."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from lapse_runtime.postgres import errors
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.definitions.action import Retried
from lapse_schemas.firing import GiveUp, RetryAfter, Veto
from lapse_schemas.units import format_duration
from lapse_worker.handlers.app import is_async
from lapse_worker.handlers.threads import in_thread

LONGEST_RETRY_AFTER = 24 * 3600


def awaitable(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    if is_async(function):
        return function

    async def call(*arguments: object) -> Any:
        result = await in_thread(function, *arguments)
        # A plain decorator around an `async def` returns the work, not yet done.
        return await result if inspect.isawaitable(result) else result

    return call


def cancellations() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0


def is_our_cancellation(error: BaseException, earlier: int) -> bool:
    """`earlier` is `cancellations()` from before the user's code ran.

    A handler may let another task's CancelledError through. And one that has swallowed a
    cancellation leaves its task marked as cancelling for good.
    """
    return isinstance(error, asyncio.CancelledError) and cancellations() > earlier


def timed_out(timeout: timedelta) -> TimeoutError:
    return TimeoutError(f"ran for longer than its `timeout` of {format_duration(timeout)}")


def judge(claim: Claim, error: BaseException, policy: Retried, started: int, ended: int) -> Attempt:
    """The outcome of an attempt that raised."""
    if isinstance(error, Veto):
        return Attempt(claim, "vetoed", started, ended, errors.error_text(error), result=error)
    pause = None if isinstance(error, GiveUp) else policy.pause_after(claim.failures + 1)
    if pause is None:
        return Attempt(claim, "parked", started, ended, errors.error_text(error), result=error)
    if isinstance(error, RetryAfter):
        with suppress(TypeError, ValueError):  # its `seconds` is no number
            pause = max(
                pause, timedelta(seconds=min(LONGEST_RETRY_AFTER, max(0, float(error.seconds))))
            )
    return Attempt(claim, "failed", started, ended, errors.error_text(error), pause, error)
