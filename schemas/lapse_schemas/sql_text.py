"""Reading the SQL that users write in definitions, without a database."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlparse import lexer
from sqlparse import tokens as kinds

from lapse_schemas.errors import did_you_mean

PARAMETER_TYPES = {
    "key": "text",
    "due_at": "timestamptz",
    "payload": "jsonb",
    "firing_id": "text",
    "attempt": "integer",
}
_ENDS_TRANSACTIONS = {
    "BEGIN",
    "START",
    "COMMIT",
    "END",
    "ROLLBACK",
    "ABORT",
    "SAVEPOINT",
    "RELEASE",
}


@dataclass(frozen=True)
class Statement:
    text: str
    parameters: tuple[str, ...]  # the names of $1, $2 and so on


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _tokens(sql: str) -> Iterator[tuple[Any, str]]:
    for kind, text in lexer.tokenize(sql):  # type: ignore[no-untyped-call]
        yield kind, " " if kind in kinds.Comment else text


def words(sql: str) -> set[str]:
    """The keywords and names in `sql`, in lower case."""
    return {
        text.strip('"').lower()
        for kind, text in _tokens(sql)
        if kind in kinds.Keyword or kind in kinds.Name or kind is kinds.String.Symbol
    }


def check_clause(sql: str) -> str:
    """Make sure that a `where` or `set` cannot reach outside its place in our statements."""
    depth, previous = 0, ""
    sql = sql.strip().rstrip(";").rstrip()
    for kind, text in _tokens(sql):
        word = text.upper()
        depth += {"(": 1, ")": -1}.get(text, 0)
        if depth < 0:
            break
        if text == ";":
            raise ValueError("must be one clause, without a semicolon.")
        if kind is kinds.Name.Placeholder and text[0] == "$":
            raise ValueError(f"cannot use the parameter {text}; refer to the row's columns.")
        if not previous and word in {"WHERE", "SET"}:
            raise ValueError(f"must not start with {word}; write only what follows it.")
        if not depth and word in {"WHERE", "FROM", "RETURNING"} and previous != "DISTINCT":
            raise ValueError(f"cannot have its own {word}. Use `where`, or a subquery.")
        previous = word.strip() or previous
    if depth:
        raise ValueError("has unbalanced parentheses.")
    if not previous:
        raise ValueError("is empty; leave the field out.")
    return sql


@lru_cache(maxsize=1024)
def bind(sql: str) -> tuple[Statement, ...]:
    """Split an action's SQL into statements, with each `:name` turned into a typed parameter."""
    statements = []
    text, names = "", list[str]()
    for kind, token in (*_tokens(sql), (kinds.Punctuation, ";")):
        if token == ";":
            if text.strip():
                statements.append(Statement(text.strip(), tuple(names)))
            text, names = "", []
        elif kind is kinds.Name.Placeholder and token[0] in ":$" and token[1:2].isalnum():
            name = token[1:].lower()
            if token[0] == "$" or name not in PARAMETER_TYPES:
                known = [f":{name}" for name in PARAMETER_TYPES]
                cure = did_you_mean(token, known) or f" Use {', '.join(known)}."
                raise ValueError(f"{token} is not a parameter.{cure}")
            if name not in names:
                names.append(name)
            text += f"(${names.index(name) + 1}::{PARAMETER_TYPES[name]})"
        else:
            text += token
    if not statements:
        raise ValueError("is empty.")
    for statement in statements:
        if (verb := statement.text.split()[0].upper()) in _ENDS_TRANSACTIONS:
            raise ValueError(f"cannot {verb}: it already runs in the claim's transaction.")
    return tuple(statements)
