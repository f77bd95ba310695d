"""Tests wait for something to happen, never for time to pass."""

import asyncio
import inspect
import time

PATIENCE = 60


async def until(probe, expected=..., patience=PATIENCE):
    """Return what `probe` gives once that is `expected`, or without one, once it is true."""
    give_up_at = time.monotonic() + patience
    while True:
        found = probe()
        found = await found if inspect.isawaitable(found) else found
        if found if expected is ... else found == expected:
            return found
        wanted = "something true" if expected is ... else repr(expected)
        assert time.monotonic() < give_up_at, f"waited for {wanted}, and still have {found!r}"
        await asyncio.sleep(0.03)
