"""The shell that repeats a pass of work, so that passes stay plain functions."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

import asyncpg
from aiokafka.errors import KafkaConnectionError, KafkaError

from lapse_runtime import metrics
from lapse_runtime.logs import Throttle, log
from lapse_runtime.postgres import errors
from lapse_schemas.errors import LapseError

LONGEST_PAUSE = 1.0
CLEAN_UP = 4.0  # how long a cancelled loop may take before it is cancelled again


async def repeat(
    name: str, run_once: Callable[[], Awaitable[float | None]], rest: float
) -> NoReturn:
    """Run passes for ever. A pass may return its own rest; one that fails is logged and retried."""
    throttle, failures, reported = Throttle(), 0, False
    while True:
        try:
            asked = await run_once()
        except Exception as error:
            failures += 1
            metrics.LOOP_FAILURES.labels(name).inc()
            if throttle.allows(type(error)):
                reported = True
                is_passing = errors.is_outage(error) or errors.is_contention(error)
                expected = is_passing or isinstance(error, KafkaError | LapseError)
                problem = errors.error_text(error)
                log.warning("retrying", loop=name, error=problem, exc_info=not expected)
            await asyncio.sleep(min(0.1 * failures, LONGEST_PAUSE))
        else:
            if reported:
                log.info("recovered", loop=name)
            failures, reported = 0, False
            await asyncio.sleep(rest if asked is None else asked)


def ignore_abandoned_requests() -> None:
    """aiokafka goes on with a request that we gave up on, and asyncio would log its failure."""

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), KafkaError):
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(handle)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that raises its first error as it is, so that callers can catch it by type."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


@asynccontextmanager
async def running(*loops: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run loops while the block does. If one dies, the block is cancelled and the error raised."""
    async with task_group() as group:
        tasks = [group.create_task(loop) for loop in loops]
        try:
            yield
            for task in tasks:
                task.cancel()
        finally:
            for task in tasks:
                _cancel_again_later(task)


def _cancel_again_later(task: asyncio.Task[Any]) -> None:
    """A library, or a handler, can swallow a cancellation."""

    def again() -> None:
        if task.cancel():
            _cancel_again_later(task)

    task.get_loop().call_later(CLEAN_UP, again)


class Signal:
    """Wakes one loop early. A wake-up that comes in mid-pass is remembered."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def wake(self) -> None:
        self._event.set()

    async def wait(self, at_most: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self._event.wait()
        self._event.clear()


async def once_reachable[T](server: str, use: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Try until a server that is starting answers. A refused login is not waited out."""
    give_up_at, throttle = time.monotonic() + seconds, Throttle(10)
    while True:
        try:
            return await use()
        except (OSError, KafkaConnectionError, asyncpg.CannotConnectNowError) as error:
            if time.monotonic() > give_up_at:
                raise
            if throttle.allows():
                log.warning(f"waiting for {server}", error=errors.error_text(error))
            await asyncio.sleep(0.5)
