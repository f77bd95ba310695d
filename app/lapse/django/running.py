"""Running a handler on Django's connection, in a thread."""

from contextlib import nullcontext

from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections, transaction
from django.utils.module_loading import autodiscover_modules

from lapse.service.jobs import Handler, Jobs, refuse_unfinished, url_for
from lapse_schemas.errors import LapseError
from lapse_schemas.firing import Firing
lazy from lapse_worker.handlers.threads import in_thread


class DjangoJobs(Jobs):
    alias = DEFAULT_DB_ALIAS
    _is_under_test = False

    def prepare_for_test(self) -> None:
        self._is_under_test = True
        if connections[self.alias].in_atomic_block:
            raise LapseError(
                "Lapse cannot see rows that the test has not committed. Use "
                "@pytest.mark.django_db(transaction=True), or TransactionTestCase."
            )

    def discover(self) -> None:
        autodiscover_modules("jobs")

    def database_url(self) -> str:
        connection = connections[self.alias]
        if connection.vendor != "postgresql":
            raise LapseError(
                f"The database {self.alias!r} is not PostgreSQL. Name the one that Lapse is "
                "installed in with the setting LAPSE_DATABASE."
            )
        given = connection.settings_dict
        options = {name.lower(): given[name] for name in ("HOST", "PORT", "USER", "PASSWORD")}
        return url_for(given["NAME"], options | given["OPTIONS"])

    async def attempt(self, handler: Handler, firing: Firing, token: str) -> None:
        await in_thread(self._attempt, handler, firing, token)

    def _attempt(self, handler: Handler, firing: Firing, token: str) -> None:
        _replace_dead_connections()
        try:
            with transaction.atomic(self.alias) if handler.transactional else nullcontext():
                refuse_unfinished(handler.function(firing))
                if not handler.transactional:  # it may have been idle for hours
                    _replace_dead_connections()
                self.finish(connections[self.alias], token)
        finally:
            close_old_connections()
            if self._is_under_test:  # an open one would keep the test database from being dropped
                connections.close_all()


def _replace_dead_connections() -> None:
    """Django notices a dead connection only when a query fails, which would fail the attempt."""
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.is_usable():
            connection.close()
