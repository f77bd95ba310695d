"""A process must be able to stop, whatever its libraries do with a cancellation."""

import asyncio
from contextlib import nullcontext, suppress

import asyncpg
import pytest
from structlog.testing import capture_logs

from lapse_runtime import loops


@pytest.mark.parametrize("block_fails", [False, True])
async def test_a_loop_that_swallows_its_cancellation_is_ended_all_the_same(
    block_fails, monkeypatch
):
    monkeypatch.setattr(loops, "CLEAN_UP", 0.01)
    started, cancellations = asyncio.Event(), []

    async def stubborn():
        started.set()
        for number in range(2):
            with suppress(asyncio.CancelledError):
                await asyncio.Future()
            cancellations.append(number)
        await asyncio.Future()

    with pytest.raises(ZeroDivisionError) if block_fails else nullcontext():
        async with asyncio.timeout(30), loops.running(stubborn()):
            await started.wait()
            if block_fails:
                raise ZeroDivisionError
    assert cancellations == [0, 1]


async def test_a_lock_conflict_is_logged_without_a_traceback_and_a_bug_with_one():
    errors, recovered = [KeyError(), asyncpg.LockNotAvailableError("locked")], asyncio.Event()

    async def run_once():
        if errors:
            raise errors.pop()
        recovered.set()

    with capture_logs() as logged:
        async with loops.running(loops.repeat("test", run_once, 3600)):
            await recovered.wait()
    assert [line["exc_info"] for line in logged if line["event"] == "retrying"] == [False, True]
