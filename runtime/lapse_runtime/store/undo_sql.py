"""The statements that put rows back as their copies have them."""

from dataclasses import dataclass

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.row_sql import NOW, RowSql
from lapse_runtime.store.undo_copies import Batch
from lapse_schemas.definitions import Expiry
from lapse_schemas.sql_text import quote_name, quote_text

# Types come without their length, so that a value which no longer fits is an error and is not cut.
_WRITABLE_COLUMNS = """
SELECT attname, format_type(atttypid, -1) FROM pg_attribute
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
"""
_GIVEN = """jsonb_to_recordset($1)
    AS lapse_copy (lapse_key text, lapse_before jsonb, lapse_after jsonb, lapse_digest text)"""


@dataclass(frozen=True)
class UndoSql(RowSql):
    """$1 is a JSON array of copies, with each row's values as text, in the order of `copied`.

    A copy's digest, if it has one, is that of its row as undoing a later firing has left it.
    """

    copied: list[str]
    types: dict[str, str]  # of the table's columns now

    @classmethod
    async def of(cls, session: Session, name: str, batch: Batch) -> UndoSql:
        types = {
            row[0]: row[1] for row in await session.fetch(_WRITABLE_COLUMNS, batch.shape.table)
        }
        expiry = Expiry.model_construct(table=batch.shape.table, deadline=batch.shape.deadline)
        return cls(session.namespace, name, expiry, batch.shape, batch.columns, types)

    def restorable(self, *, was_deleted: bool) -> str:
        """The keys of the copies whose rows are as the expiry left them."""
        if was_deleted:
            return f"SELECT lapse_key, NULL FROM {_GIVEN} WHERE {self._is_still_absent}"
        return f"SELECT lapse_key, NULL FROM {_GIVEN}, {self.shape.table} WHERE {self._is_as_left}"

    @property
    def insert(self) -> str:
        """This and `update` return the key and the digest of each row that they restore."""
        values = ", ".join(self._value("before", name) for name in self._columns)
        return f"""
            INSERT INTO {self.shape.table} ({", ".join(map(quote_name, self._columns))})
            OVERRIDING SYSTEM VALUE SELECT {values} FROM {_GIVEN} WHERE {self._is_still_absent}
            RETURNING {self._key}::text, {self._digest}"""

    def update(self, changed: set[str]) -> str:
        assignments = ", ".join(
            f"{quote_name(name)} = {self._value('before', name)}"
            for name in self._columns
            if name in changed
        )
        return f"""
            UPDATE {self.shape.table} SET {assignments} FROM {_GIVEN} WHERE {self._is_as_left}
            RETURNING lapse_key, {self._digest}"""

    def mark(self, now_defined: RowSql) -> str:
        """Keep the rows with keys $1 from firing again, if the expiry as it is now has them due."""
        return f"""
            INSERT INTO "{self.namespace}".mark (expiry, deadline, key, state)
            SELECT DISTINCT {quote_text(self.name)}, {now_defined._deadline},
                   {now_defined._key}::text, 'undone'
            {self._given_rows} AND CASE
                WHEN {now_defined._column} IS NOT NULL THEN {now_defined._due_at} <= {NOW} END
            ON CONFLICT (expiry, deadline, key) DO UPDATE
            SET state = 'undone', hidden_until = 'infinity'"""

    @property
    def _columns(self) -> list[str]:
        return [name for name in self.copied if name in self.types]

    @property
    def _digest(self) -> str:
        return f"encode(sha256(convert_to({self.shape.table}.*::text, 'UTF8')), 'hex')"

    def _value(self, side: str, name: str, type: str | None = None) -> str:
        return f"(lapse_{side} ->> {self.copied.index(name)})::{type or self.types[name]}"

    def _has_key(self, side: str) -> str:
        return " AND ".join(
            f"{self._qualified(each.name)} = {self._value(side, each.name, each.type)}"
            for each in self.shape.key
        )

    @property
    def _is_still_absent(self) -> str:
        return f"NOT EXISTS (SELECT FROM {self.shape.table} WHERE {self._has_key('before')})"

    @property
    def _is_as_left(self) -> str:
        # As text, because some types have no equality. CASE keeps the planner to the key.
        same = " AND ".join(
            f"""{self._qualified(name)}::text COLLATE "C"
                IS NOT DISTINCT FROM {self._value("after", name)}::text"""
            for name in self._columns
        )
        return f"""{self._has_key("after")} AND CASE
            WHEN lapse_digest IS NULL THEN {same} ELSE {self._digest} = lapse_digest END"""
