"""Checks of the definitions against today's tables, and of the fleet that must run them."""

from lapse.operations.definitions import indexes, removal
from lapse.operations.definitions.inspection import Inspector
from lapse.operations.reports import status
from lapse.operations.reports.doctor.finding import Findings, ok, problem, warning
from lapse_runtime.postgres.pool import GOOD_GUEST, Database, Session
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.expiry_sql import ExpirySql


async def check_definitions(db: Database) -> Findings:
    async with db.session() as session:
        catalog = await Catalog.load(session)
    findings = []
    for name, sql in catalog.expiries.items():
        async with db.transaction(timeout=60) as session:
            await session.execute(GOOD_GUEST)
            findings += [each async for each in _check_expiry(session, f"expiry.{name}", sql)]
    if not findings and (drops := await _spare_indexes(db, catalog)):
        text = "Indexes that Lapse made serve no expiry now, and slow your writes."
        findings.append(warning(text, "\n".join(drops)))
    for name, action in catalog.actions.items():
        if action.sql:
            async with db.transaction() as session:
                await session.execute(GOOD_GUEST)
                inspector = Inspector(session, f"action.{name}")
                await inspector.check_sql(action.sql)
            findings += (problem(str(mistake)) for mistake in inspector.mistakes)
    for finding in findings or [ok("Every expiry and SQL action fits its tables and indexes.")]:
        yield finding


async def _spare_indexes(db: Database, catalog: Catalog) -> list[str]:
    """They are left when an expiry is pruned, or gets another `where` or `deadline`."""
    wanted: set[str] = set()
    for sql in catalog.expiries.values():
        async with db.transaction(timeout=60) as session:
            await session.execute(GOOD_GUEST)
            await session.connection.execute(sql.settings or "SELECT")
            wanted |= await indexes.wanted_by(session, sql)
    return await removal.spare_indexes(db, wanted)


async def _check_expiry(session: Session, subject: str, sql: ExpirySql) -> Findings:
    inspector = Inspector(session, subject)
    # By the name that `apply` resolved, which is the one that workers use.
    if await inspector.find_shape(sql.expiry.model_copy(update={"table": sql.shape.table})):
        await inspector.check_claim(sql)
    for mistake in inspector.mistakes:
        yield problem(str(mistake))
    if not inspector.mistakes and not (index := await indexes.examine(session, sql)).is_usable:
        yield (problem if index.is_needed else warning)(
            f"[{subject}] has no usable index, so every scan reads all of {sql.shape.table}.",
            "\n".join(f"{statement};" for statement in index.statements)
            + ("\nThen run `lapse apply` again." if sql.shape.expression else ""),
        )


async def check_fleet(db: Database) -> Findings:
    async with db.session() as session:
        catalog = await Catalog.load(session)
        broken = await session.fetch("SELECT subject, error FROM lapse.broken")
    instances = await status.live_instances(db)
    lacks = (status.lack_of_worker(source, catalog, instances) for source in catalog.sources)
    problems = [*status.fleet_problems(instances), *dict.fromkeys(filter(None, lacks))]
    for text in problems:
        yield problem(text)
    for subject, error in broken:
        yield problem(f"[{subject}] fails: {error}", "Mend it, and run `lapse apply`.")
    if not problems:
        yield ok("A producer is running, and every action has a worker.")
    if idle := [each.name for each in instances if each.role == "worker" and not each.partitions]:
        yield warning(
            f"These workers have no partition, and so no work: {', '.join(idle)}.",
            "Unless they are starting, see their /readyz, or raise LAPSE_KAFKA_PARTITIONS.",
        )
    if len(versions := sorted({each.version for each in instances})) > 1:
        yield warning(f"The fleet runs releases {' and '.join(versions)}.", "Finish the upgrade.")
