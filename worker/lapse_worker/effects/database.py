"""Effects that are SQL: an action's own, and the outbox."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from lapse_runtime.postgres.pool import INDEXED_PLANS, Session, local_settings
from lapse_runtime.store import action_sql, timers
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas import sql_text
from lapse_worker.effects import Batching, Inside
from lapse_worker.transactional.guest import Guest


class ChangeOnly(Inside):
    """An expiry without an action has done all when its rows are changed."""

    batching = Batching(least=20, first=500, most=4_000, seconds=0.025, is_rows=True)
    settings = local_settings(**INDEXED_PLANS)

    async def run(self, guest: Guest, claims: Sequence[Claim]) -> object:
        return None


class Outbox(ChangeOnly):
    """An expiry's outside effect is queued as a timer, in the transaction that changes the row."""

    def __init__(self, action: str) -> None:
        self.action = action

    async def run(self, guest: Guest, claims: Sequence[Claim]) -> list[int]:
        if guest.is_changed:
            await guest.restore()
        return await timers.add_for_rows(guest.session, self.action, claims)

    def timers_added(self, attempts: Sequence[Attempt]) -> list[int]:
        """Attempts that ran together have the same result, which lists the timers of them all."""
        results = groupby(each.result for each in attempts if each.outcome == "done")
        return [timer for added, _ in results if isinstance(added, list) for timer in added]


class Sql(Inside):
    """A batch is one pipeline, in which each firing's statements end before the next's begin."""

    batching = Batching(most=1_000)

    def __init__(self, sql: str) -> None:
        self._sql = sql
        self._statements = sql_text.bind(sql)

    async def run(self, guest: Guest, claims: Sequence[Claim]) -> None:
        guest.note(self._sql)
        reset = guest.reset_in_pipeline() if len(claims) > 1 else ""
        if reset or len(self._statements) > 1:
            return await action_sql.run_in_function(guest.session, self._statements, claims, reset)
        [statement] = self._statements
        columns = [map(attrgetter(name), claims) for name in statement.parameters]
        rows = list(zip(*columns, strict=True)) or [()] * len(claims)
        return await guest.session.connection.executemany(statement.text, rows)

    async def probe(self, session: Session) -> None:
        for statement in self._statements:
            await action_sql.check(session, statement)
