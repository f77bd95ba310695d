"""`lapse apply`: check a definitions file against the live database, and store all or nothing."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from operator import attrgetter

from lapse.operations.definitions import indexes, stored
from lapse.operations.definitions.plan import Applied, Options, Plan
from lapse.operations.definitions.stored import Actor
from lapse.operations.definitions.trial import trial
from lapse_runtime.postgres.pool import Database, local_settings
from lapse_runtime.store import breaker
from lapse_runtime.store.catalog import register_handlers, register_vetoes
from lapse_schemas.definitions.file import Files, read_definitions
from lapse_schemas.errors import Invalid

__all__ = ["Applied", "Options", "apply"]

TIMEOUT = 600
_SETTINGS = local_settings(row_security="off", lock_timeout="'10s'")


async def apply(
    db: Database,
    files: Files,
    actor: Actor,
    options: Options,
    handlers: dict[str, bool],
    announce: Callable[[str], None],
    vetoes: Sequence[tuple[str, str]] = (),
) -> list[Applied]:
    """`handlers` and `vetoes` are the app's, as it lists them. Slow steps are announced."""
    file = read_definitions(files, os.environ)

    async def carry_out(options: Options) -> Plan:
        async with stored.changing(db, TIMEOUT) as session:
            await session.execute(_SETTINGS)
            now = await session.fetchval("SELECT clock_timestamp()")
            plan = Plan(session, file, options, handlers, await stored.load(session), now)
            async with trial(session) if options.dry_run else nullcontext():
                await plan.make()
            if plan.mistakes:
                raise Invalid(*sorted(dict.fromkeys(plan.mistakes), key=attrgetter("subject")))
            if not options.dry_run:
                await register_handlers(session, handlers)
                await register_vetoes(session, vetoes)
                await stored.write(session, plan.changes, actor)
                for name, rows in plan.accepted.items():
                    await breaker.reset(session, name, rows)
            return plan

    if options.create_indexes and not options.dry_run:
        async with indexes.sole_builder(db):
            rehearsal = await carry_out(replace(options, dry_run=True))
            for statement in dict.fromkeys(rehearsal.indexes):
                announce(statement)
                await indexes.build(db, statement)
        options = replace(options, create_indexes=False)
    return list((await carry_out(options)).report.values())
