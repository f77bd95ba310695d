"""What actions do: inside the claim's transaction, or outside it under a lease."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claims import Claim


@dataclass(frozen=True)
class Inside:
    """An effect that commits with the claim."""

    run: Callable[[Session, Sequence[Claim]], Awaitable[object]]
    author: Literal["lapse", "sql", "python"]
    most: int  # firings in one transaction
    takes_many: bool = True


@dataclass(frozen=True)
class Outside:
    """An effect that runs after the claim has committed.

    `run` takes up to `batch` claims. It raises to fail them all, or returns a result for each,
    where an exception fails only that one.
    """

    run: Callable[[Sequence[Claim]], Awaitable[Sequence[object]]]
    concurrency: int  # firings at once on a worker, unless the action sets its own limit
    batch: int = 1
    timeout: timedelta | None = None


class Remote:
    """An effect that the user's own service has, once it has claimed the firing."""
