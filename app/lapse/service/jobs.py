"""An application's handlers, and the steps of one attempt."""

import asyncio
import inspect
import logging
import signal
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from lapse import drivers
from lapse_schemas.firing import Firing
from lapse_worker.handlers.parameters import check_parameters
lazy from lapse.service.runner import Runner  # of no use to a process that only sets timers

DEFAULT_AT_ONCE = 4
_LIBPQ_OPTIONS = {
    *("host", "port", "user", "password", "passfile", "service", "target_session_attrs"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl"),
}


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    transactional: bool
    at_once: int


class Jobs(ABC):
    """A subclass says how one ORM connects, and how it runs a handler in a transaction."""

    parameters: tuple[str, ...] = ("firing",)  # of its handlers
    is_async = False  # whether its handlers are `async def`

    def __init__(self, namespace: str | None = None) -> None:
        self.handlers: dict[str, Handler] = {}
        self.namespace = namespace

    @abstractmethod
    def database_url(self) -> str:
        """The address of the ORM's database, as asyncpg takes it."""

    @abstractmethod
    async def attempt(self, handler: Handler, firing: Firing, token: str) -> None:
        """Run the handler and then `finish`, and commit. Raise if anything fails."""

    def discover(self) -> None:  # noqa: B027
        """Import the modules that register handlers, where the framework knows them."""

    def prepare_for_test(self) -> None:  # noqa: B027
        """Called when a sandbox is made for these jobs."""

    def action[Function: Callable[..., Any]](
        self, name: str, *, transactional: bool = True, at_once: int = DEFAULT_AT_ONCE
    ) -> Callable[[Function], Function]:
        """Register the handler of a remote action. `at_once` is for each process.

        With `transactional=False` it commits as it likes, and may run again after a crash.
        """
        if not isinstance(name, str):
            raise TypeError('An action needs a name. Write action("its_name").')
        if not 1 <= at_once <= 1_000:
            raise ValueError("at_once must be from 1 to 1,000.")

        def register(function: Function) -> Function:
            if name in self.handlers:
                raise ValueError(f"The action {name!r} already has a handler.")
            self._check(function)
            self.handlers[name] = Handler(function, transactional, at_once)
            return function

        return register

    def _check(self, function: Callable[..., Any]) -> None:
        name = getattr(function, "__name__", function)
        if inspect.iscoroutinefunction(inspect.unwrap(function)) != self.is_async:
            kind = "`async def`" if self.is_async else "a plain `def`"
            raise TypeError(f"{name} must be {kind}, to match the database's driver.")
        check_parameters(function, self.parameters)

    def finish(self, conn: Any, token: str) -> Any:
        return drivers.call(conn, self.namespace, "SELECT lapse.finish($1::text)", token)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run jobs while the block does, as in an ASGI lifespan. Leaving it drains them."""
        self.discover()
        async with Runner(self).running():
            yield

    def run(self) -> None:
        """Run jobs until SIGTERM or Ctrl-C, and then drain them."""

        async def until_stopped() -> None:
            stopped = asyncio.Event()
            for number in signal.SIGTERM, signal.SIGINT:
                asyncio.get_running_loop().add_signal_handler(number, stopped.set)
            async with self.running():
                await stopped.wait()

        if not logging.getLogger("lapse").hasHandlers():
            logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
            logging.getLogger("lapse").setLevel(logging.INFO)
        asyncio.run(until_stopped())


def url_for(database: str, options: Mapping[str, object]) -> str:
    """A URL from libpq's options. Those that asyncpg would send to the server are left out."""
    known = {name: value for name, value in options.items() if value and name in _LIBPQ_OPTIONS}
    return f"postgresql:///{quote(database, safe='')}?{urlencode(known, quote_via=quote)}"


def refuse_unfinished(result: object) -> None:
    """A plain decorator around an `async def`, or a generator, returns its work not yet done."""
    if inspect.isawaitable(result) or inspect.isgenerator(result):
        raise TypeError("The handler returned without doing its work. It must be a plain `def`.")
