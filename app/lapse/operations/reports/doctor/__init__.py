"""`lapse doctor`: checks all that Lapse depends on, changes nothing, and names each cure."""

from collections.abc import Callable

import asyncpg
from aiokafka.errors import KafkaError
from pydantic import BaseModel

from lapse.operations.reports.doctor import brokers, database, work
from lapse.operations.reports.doctor.finding import Finding, Findings, problem
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Database
from lapse_schemas.errors import LapseError

Check = Callable[[Database], Findings]

# Each check, and those that must have found no problem first.
_CHECKS: dict[str, tuple[Check, set[str]]] = {
    "postgresql": (database.check_server, set()),
    "clock": (database.check_clock, {"postgresql"}),
    "snapshots": (database.check_snapshots, {"postgresql"}),
    "grants": (database.check_grants, {"postgresql"}),
    "schema": (database.check_schema, {"grants"}),
    "definitions": (work.check_definitions, {"schema"}),
    "fleet": (work.check_fleet, {"schema"}),
    "kafka": (brokers.check_own_topics, set()),
    "events": (brokers.check_users_topics, {"schema", "kafka"}),
}


class Result(BaseModel):
    check: str
    level: str
    text: str
    cure: str | None


async def examine(db: Database) -> list[Result]:
    results: list[Result] = []
    passed: set[str] = set()
    for name, (check, needs) in _CHECKS.items():
        if not needs <= passed:
            continue
        findings = await _run(check, db)
        results += (Result(check=name, **finding._asdict()) for finding in findings)
        if all(finding.level != "problem" for finding in findings):
            passed.add(name)
    return results


async def _run(check: Check, db: Database) -> list[Finding]:
    findings = []
    try:
        async for finding in check(db):
            findings.append(finding)
    except LapseError as error:
        findings.append(problem(str(error)))
    except (OSError, KafkaError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        setting = "LAPSE_KAFKA_BROKERS" if isinstance(error, KafkaError) else "LAPSE_DATABASE_URL"
        findings.append(
            problem(errors.error_text(error), f"Check {setting}, and that the server is up.")
        )
    return findings
