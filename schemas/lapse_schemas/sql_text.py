"""Reading the SQL that users write in definitions, without a database."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from lapse_schemas.errors import did_you_mean

PARAMETER_TYPES = {
    "key": "text",
    "due_at": "timestamptz",
    "payload": "jsonb",
    "firing_id": "text",
    "attempt": "integer",
}
_ENDS_TRANSACTIONS = re.compile(
    r"(begin|start|commit|end|rollback|abort|savepoint|release|prepare\s+transaction)\b", re.I
)
_MAY_END_TRANSACTION = re.compile(r"\b(commit|end|abort|rollback|transaction)\b", re.I)
_COMMIT_OR_ROLLBACK = re.compile(
    r"(^|;)\s*(commit|end|abort|prepare\s+transaction|rollback(?!(\s+\w+)?\s+to\b))\b", re.I
)
# PostgreSQL's own rules. Lexers made for every dialect take `# ` for a comment, and \' for a quote.
_TOKEN = re.compile(
    r"""
      (?P<comment>   --[^\r\n]* | /\* )
    | (?P<string>    [Ee]'(?:[^'\\]|\\.|'')*+' | '(?:[^']|'')*+'
                   | (?P<tag>\$(?:[^\W\d]\w*)?\$) .*? (?P=tag) )
    | (?P<quoted>    "(?:[^"]|"")*+" )
    | (?P<unclosed>  [Ee]?' | " | \$(?:[^\W\d]\w*)?\$ )
    | (?P<word>      [^\W\d][\w$]* )
    | (?P<parameter> \$\d+ | (?<![\w\])]):[^\W\d]\w* )  # but not the slice in a[1:n]
    | (?P<space>     \s+ )
    | (?P<other>     :: | . )
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_NEVER_READS_A_TABLE = {"and", "or", "not", "in", "any", "all", "coalesce", "lower", "upper", "now"}


@dataclass(frozen=True)
class Statement:
    text: str
    parameters: tuple[str, ...]  # the names of $1, $2 and so on


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _tokens(sql: str) -> Iterator[tuple[str | None, str]]:
    """Each token's kind and text. A comment counts as a space."""
    place = 0
    while token := _TOKEN.match(sql, place):
        if token.lastgroup == "unclosed":
            raise ValueError(f"has a {token[0]} that is never closed.")
        if token.lastgroup == "space" and not token[0].isascii():
            raise ValueError("has a no-break or other special space. Retype its spaces.")
        place = _comment_end(sql, place) if token[0] == "/*" else token.end()
        yield ("space", " ") if token.lastgroup == "comment" else (token.lastgroup, token[0])


def _comment_end(sql: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    raise ValueError("has a /* that is never closed.")


def one_line(sql: str) -> str:
    """`sql` without its comments and line breaks, for a person to read."""
    text = ""
    for kind, token in _tokens(sql):
        text = text.rstrip(" ") + " " if kind == "space" else text + token
    return text.strip()


def words(sql: str) -> set[str]:
    """The keywords and names in `sql`, in lower case."""
    return {text.strip('"').lower() for kind, text in _tokens(sql) if kind in {"word", "quoted"}}


def ends_transaction(sql: str) -> bool:
    """Whether any of the statements in `sql` is a COMMIT or a ROLLBACK, by whatever name."""
    if not _MAY_END_TRANSACTION.search(sql):
        return False
    try:
        parts = [text if kind == "word" or text == ";" else " " for kind, text in _tokens(sql)]
    except ValueError:  # the server refuses it whole
        return False
    return bool(_COMMIT_OR_ROLLBACK.search("".join(parts)))


def may_read_tables(sql: str) -> bool:
    """Whether an expression has a subquery, or calls a function that might hold one."""
    tokens = [(kind, text.lower()) for kind, text in _tokens(sql) if kind != "space"]
    return any(
        text in {"select", "table"}
        or (following == "(" and kind in {"word", "quoted"} and text not in _NEVER_READS_A_TABLE)
        for (kind, text), (_, following) in pairwise(tokens)
    )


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
        if kind == "parameter" and text[0] == "$":
            raise ValueError(f"cannot use the parameter {text}; refer to the row's columns.")
        if not previous and word in {"WHERE", "SET"}:
            raise ValueError(f"must not start with {word}; write only what follows it.")
        is_keyword = previous not in {"DISTINCT", "."}
        if not depth and word in {"WHERE", "FROM", "RETURNING"} and is_keyword:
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
    for kind, token in (*_tokens(sql), ("other", ";")):
        if token == ";":
            if text.strip():
                statements.append(Statement(text.strip(), tuple(names)))
            text, names = "", []
        elif kind == "parameter":
            name = token[1:].lower()
            if name not in PARAMETER_TYPES:
                known = [f":{name}" for name in PARAMETER_TYPES]
                cure = did_you_mean(token, known) or f" Use {', '.join(known)}."
                raise ValueError(f"{token:.60} is not a parameter.{cure}")
            if name not in names:
                names.append(name)
            text += f"(${names.index(name) + 1}::{PARAMETER_TYPES[name]})"
        else:
            text += token
    if not statements:
        raise ValueError("is empty.")
    for statement in statements:
        if verb := _ENDS_TRANSACTIONS.match(statement.text):
            raise ValueError(
                f"cannot {verb[0].upper()}: it already runs in the claim's transaction."
            )
    return tuple(statements)


def split(sql: str, separator: str) -> list[str]:
    """The parts between the `,` or the `and` that stand outside parentheses and CASE."""
    parts, depth, in_between = [""], 0, False
    for _, text in _tokens(one_line(sql)):
        word = text.lower()
        depth += (word in {"(", "[", "case"}) - (word in {")", "]", "end"})
        if not depth and word == separator and not in_between:
            parts.append("")
            continue
        if not depth and word in {"between", "and"}:
            in_between = word == "between"
        parts[-1] += text
    return [part.strip() for part in parts]


def outline(sql: str) -> str:
    """`sql` in lower case, with each string as '' and each quoted name as x, to be searched."""
    blanks: dict[str | None, str] = {"string": "''", "quoted": "x"}
    return "".join(blanks.get(kind, text.lower()) for kind, text in _tokens(sql))


def strings(sql: str) -> list[str]:
    return [text for kind, text in _tokens(sql) if kind == "string"]


def assigned_columns(assignments: str) -> set[str]:
    """The columns that a `set` writes, in lower case."""
    return {name for each in split(assignments, ",") for name in words(each.partition("=")[0])}
