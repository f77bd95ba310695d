"""What actions do: inside the claim's transaction, or outside it under a lease."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from lapse_runtime.postgres.pool import INDEXED_PLANS, Session, local_settings
from lapse_runtime.store.claims import Claim
from lapse_worker.transactional.guest import Guest


@dataclass(frozen=True)
class Batching:
    """The bounds within which a transaction's size follows how long its firings take."""

    most: int
    first: int = 1
    least: int = 1
    seconds: float = 0.05  # what a transaction should take
    at_once: int = 2  # transactions that keep the server busy
    is_rows: bool = False  # all of the work is the server's: changing rows


class Inside(ABC):
    """An effect that commits with the claim."""

    batching: Batching
    takes_many = True  # whether `run` takes a whole batch, or one firing at a time
    is_batch_handler = False  # which may take as long as it likes, and run its list in any order
    runs_python = False  # which may block, wait on other things, or end the process
    settings = local_settings(**dict.fromkeys(INDEXED_PLANS, "DEFAULT"))  # for its statements

    @abstractmethod
    async def run(self, guest: Guest, claims: Sequence[Claim]) -> object: ...

    async def probe(self, session: Session) -> None:
        """Raise what any firing would raise, if that can be known without one."""
        return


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
