"""The function through which an expression's deadline is computed and indexed.

An index on the bare expression would fail the application's write of any row on which it raises an
error, and PostgreSQL refuses one that depends on the session's zone. The function fixes the zone,
and turns an error into a time that never comes. It stands beside the table, so that the index
depends on nothing of Lapse's. Until it is there, a copy in Lapse's schema serves.
"""

import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from msgspec import structs

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.row_sql import uncomputable
from lapse_schemas import sql_text
from lapse_schemas.definitions.expiry import Expression
from lapse_schemas.sql_text import quote_name, quote_text

HasIndex = Callable[[Session, ExpirySql], Awaitable[bool]]

_NOT_OF_THE_ROW = re.compile(
    r"\b(select|table|current_\w+|localtime\w*|(session_)?user)\b|\bage\s*\("
)
_CLOCK_LITERAL = re.compile(r"'\s*(now|today|tomorrow|yesterday)\b", re.IGNORECASE)
# PostgreSQL calls these stable only because they depend on the settings that the function fixes.
_FIXED_BY_SETTINGS = ["to_date", "to_char", "to_number", "make_timestamptz", "concat", "concat_ws"]
_CHANGEABLE = """
SELECT proname FROM pg_proc WHERE proname = ANY ($1) AND proname <> ALL ($2)
GROUP BY 1 HAVING bool_and(provolatile <> 'i') LIMIT 1
"""


async def changeable_part(session: Session, expression: str) -> str | None:
    """What in the expression could give one row another deadline tomorrow, if anything."""
    outline = sql_text.outline(expression)
    if found := _NOT_OF_THE_ROW.search(outline):
        return found[0].rstrip("( ")
    if literal := next(filter(_CLOCK_LITERAL.match, sql_text.strings(expression)), None):
        return literal
    called = re.findall(r"(\w+)\s*\(", outline)
    name: str | None = await session.fetchval(_CHANGEABLE, called, _FIXED_BY_SETTINGS)
    return name and f"{name}()"


async def choose(session: Session, bare: ExpirySql, has_index: HasIndex) -> ExpirySql:
    """Give an expression the function that an index serves, if there is such an index."""
    beside, missing = await beside_table(session, bare)
    if not missing and await has_index(session, beside):
        return beside
    # An index of the user's own shows that the expression fails on no row. The planner finds that
    # index through a plain SQL function, which it replaces by its body.
    is_indexed = await has_index(session, bare)
    definition = _plain(bare) if is_indexed else _guarded(bare)
    own, missing = await _in_schema(session, bare, quote_name(bare.namespace), definition)
    for statement in missing:
        await session.connection.execute(statement)
    return own


async def beside_table(session: Session, sql: ExpirySql) -> tuple[ExpirySql, list[str]]:
    """`sql` with the function for Lapse's index, and what would create that if it is not there."""
    return await _in_schema(session, sql, sql_text.split(sql.shape.table, ".")[0], _guarded(sql))


async def _in_schema(
    session: Session, sql: ExpirySql, schema: str, definition: str
) -> tuple[ExpirySql, list[str]]:
    assert sql.shape.expression
    name = f"{schema}.deadline_lapse_{hashlib.sha256(definition.encode()).hexdigest()[:8]}"
    expression = structs.replace(sql.shape.expression, function=name)
    calling = replace(sql, shape=structs.replace(sql.shape, expression=expression))
    if await session.fetchval("SELECT to_regproc($1) IS NOT NULL", name):
        return calling, []
    return calling, [
        f"CREATE FUNCTION {name}{definition}",
        f"GRANT EXECUTE ON FUNCTION {name} TO PUBLIC",  # whoever writes a row calls it
    ]


def _parameters(expression: Expression) -> str:
    return ", ".join(f"{quote_name(each.name)} {each.type}" for each in expression.arguments)


def _plain(sql: ExpirySql) -> str:
    expression = sql.shape.expression
    assert expression
    signature = f"({_parameters(expression)}) RETURNS {expression.type}"
    return f"{signature} LANGUAGE sql IMMUTABLE RETURN ({sql.shape.deadline})"


def _guarded(sql: ExpirySql) -> str:
    shape, expression = sql.shape, sql.shape.expression
    assert expression
    settings = f"SET timezone = '{sql.expiry.zone or 'UTC'}' SET datestyle = 'ISO, YMD'"
    if expression.search_path:
        settings += f" SET search_path = {expression.search_path}"
    body = (
        f"BEGIN RETURN ({shape.deadline}); "
        f"EXCEPTION WHEN OTHERS THEN RETURN {uncomputable(shape)}; END"
    )
    quoted = quote_text(body) if "$" in body else f"$$ {body} $$"
    signature = f"({_parameters(expression)}) RETURNS {shape.deadline_type}"
    return f"{signature} LANGUAGE plpgsql IMMUTABLE {settings} AS {quoted}"
