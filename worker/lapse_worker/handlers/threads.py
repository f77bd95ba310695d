"""Threads for plain `def` handlers and hooks.

They are daemons, unlike an executor's: a thread cannot be cancelled, and one that outlasts the
drain must not keep the process alive while another worker runs its firing again.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

_Task = Callable[[], Callable[[], object]]  # does its work, and returns what reports it

_idle: list[SimpleQueue[_Task]] = []
_left_running = contextvars.ContextVar["asyncio.Future[Any] | None"]("left_running")


async def in_thread(function: Callable[..., Any], *arguments: object) -> Any:
    """There is always a thread to be had. Each action's concurrency is what limits them."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    ended: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def report(result: Any, error: BaseException | None) -> None:
        ended.set_result((result, error))

    def task() -> Callable[[], object]:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(function, *arguments), None
        except BaseException as error:
            outcome = None, error
        return lambda: loop.call_soon_threadsafe(report, *outcome)

    _free_thread().put(task)
    try:
        result, error = await asyncio.shield(ended)
    except asyncio.CancelledError:
        _left_running.set(ended)
        raise
    if error is not None:
        raise error
    return result


def left_running() -> asyncio.Future[Any] | None:
    """If the current task was just cancelled in `in_thread`, the end of that thread's work."""
    ended = _left_running.get(None)
    _left_running.set(None)
    return ended if ended and not ended.done() else None


def _free_thread() -> SimpleQueue[_Task]:
    with suppress(IndexError):
        return _idle.pop()
    inbox = SimpleQueue[_Task]()
    threading.Thread(target=_serve, args=[inbox], name="handler", daemon=True).start()
    return inbox


def _serve(inbox: SimpleQueue[_Task]) -> None:
    while True:
        report = inbox.get()()
        _idle.append(inbox)
        with suppress(RuntimeError):  # the loop has closed
            report()
