"""`lapse doctor`: checks all that Lapse depends on, changes nothing, and names each cure."""

from collections.abc import Callable

import asyncpg
from aiokafka.errors import KafkaError
from pydantic import BaseModel

from lapse.operations.doctor import brokers, database, work
from lapse.operations.doctor.finding import Finding, Findings, problem
from lapse_runtime import faults
from lapse_runtime.database import Database
from lapse_schemas.errors import LapseError

# Each check, and the one that must have found no problem first.
_CHECKS: dict[str, tuple[Callable[[Database], Findings], str | None]] = {
    "postgresql": (database.check_server, None),
    "clock": (database.check_clock, "postgresql"),
    "snapshots": (database.check_snapshots, "postgresql"),
    "grants": (database.check_grants, "postgresql"),
    "schema": (database.check_schema, "grants"),
    "definitions": (work.check_definitions, "schema"),
    "fleet": (work.check_fleet, "schema"),
    "kafka": (brokers.check_topics, None),
}


class Result(BaseModel):
    check: str
    level: str
    text: str
    cure: str | None


async def examine(db: Database) -> list[Result]:
    results: list[Result] = []
    passed: set[str | None] = {None}
    for name, (check, needs) in _CHECKS.items():
        if needs not in passed:
            continue
        findings = await _run(check, db)
        results += (Result(check=name, **finding._asdict()) for finding in findings)
        if all(finding.level != "problem" for finding in findings):
            passed.add(name)
    return results


async def _run(check: Callable[[Database], Findings], db: Database) -> list[Finding]:
    findings = []
    try:
        async for finding in check(db):
            findings.append(finding)
    except LapseError as error:
        findings.append(problem(str(error)))
    except (OSError, KafkaError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        setting = "LAPSE_KAFKA_BROKERS" if check is brokers.check_topics else "LAPSE_DATABASE_URL"
        findings.append(
            problem(faults.error_text(error), f"Check {setting}, and that the server is up.")
        )
    return findings
