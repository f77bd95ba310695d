"""Keys as people type them, and as Lapse spells them."""

from functools import cached_property

from msgspec.structs import replace

from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas.sql_text import quote_name


class KeySql(DeadlineSql):
    """Reads keys by their columns' types, without the table, whose row may be gone."""

    @classmethod
    def of(cls, sql: DeadlineSql) -> KeySql:
        return cls(sql.namespace, sql.name, sql.expiry, replace(sql.shape, table="given"))

    @cached_property
    def spelling(self) -> str:
        """The key $1, as history and marks have it."""
        values = zip(self._key_values("$1::text"), self.shape.key, strict=True)
        columns = ", ".join(f"{value} AS {quote_name(column.name)}" for value, column in values)
        return f"SELECT {self._key}::text FROM (SELECT {columns}) given"
