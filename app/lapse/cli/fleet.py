"""Setting up and running the fleet."""

import logging
import os
import sys
import textwrap
lazy import ssl

import typer
lazy from aiokafka.errors import KafkaError

from lapse.cli.common import AsJson, cli, print_json, say, with_database
from lapse_schemas.errors import LapseError, Unavailable
lazy from lapse import roles
lazy from lapse.operations.reports.doctor import examine
lazy from lapse.roles import Role
lazy from lapse_runtime import kafka, logs
lazy from lapse_runtime.loops import once_reachable
lazy from lapse_runtime.postgres import errors
lazy from lapse_runtime.postgres.migrate import migrate as migrate_schema
lazy from lapse_runtime.postgres.pool import Database
lazy from lapse_schemas.migrations import VERSION
lazy from lapse_schemas.settings import Settings

SERVER_WAIT = 30
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@cli.command()
def migrate() -> None:
    """Create or upgrade the schema and the topics. Safe to repeat, and to race."""
    with_database(_migrate, migrated=False)


async def _migrate(db: Database) -> None:
    logs.configure(db.settings, "migrate")

    async def migrate_if_trusted() -> int:
        try:
            return await migrate_schema(db)
        except ssl.SSLCertVerificationError as error:  # an OSError that waiting would not mend
            raise Unavailable(
                f"PostgreSQL's certificate is not trusted: {error.verify_message}. "
                "Check the host and the sslrootcert in LAPSE_DATABASE_URL."
            ) from error

    found = await once_reachable("PostgreSQL", migrate_if_trusted, SERVER_WAIT)
    say(f"The schema {db.namespace} is {'already' if found == VERSION else 'now'} up to date.")
    if not db.settings.kafka_brokers:
        return say("LAPSE_KAFKA_BROKERS is not set, so there are no topics to create.")
    try:
        created = await once_reachable(
            "Kafka", lambda: kafka.ensure_topics(db.settings), SERVER_WAIT
        )
    except (KafkaError, OSError) as error:
        problem = errors.error_text(error)
        raise Unavailable(f"Cannot use Kafka: {problem}. Check LAPSE_KAFKA_BROKERS.") from error
    return say(f"Created the topics {', '.join(created)}." if created else "The topics exist.")


@cli.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the servers, grants, indexes and fleet, and name each cure. Exits 1 on a problem."""
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # the findings say it better
    results = with_database(examine, migrated=False)
    if as_json:
        print_json(results)
    else:
        for result in results:
            say(f"{result.level:8} {result.check:12} {result.text}", _COLOURS[result.level])
            if result.cure:
                say(textwrap.indent(result.cure, " " * 22))
    raise typer.Exit(int(any(result.level == "problem" for result in results)))


@cli.command()
def producer() -> None:
    """Find upcoming deadlines and send them to workers. Run any number."""
    _run("producer")


@cli.command()
def worker() -> None:
    """Act on deadlines as they come. Run any number."""
    _run("worker")


@cli.command()
def api() -> None:
    """Serve the REST API and the console."""
    _run("api")


@cli.command()
def standalone() -> None:
    """Run every role in one process, with PostgreSQL only."""
    _run("standalone")


def _run(role: Role) -> None:
    try:
        import uvloop
    except ImportError:  # it is not installed there, so that `import lapse` can be
        raise LapseError(
            f"`lapse {role}` needs CPython on Linux or macOS. Use WSL or Docker."
        ) from None

    uvloop.run(roles.run(Settings.load(), role))
    sys.stdout.flush()
    # A plain `def` handler that outlasted the drain cannot be stopped, and Python would wait for
    # its thread while another worker repeats the firing.
    os._exit(0)
