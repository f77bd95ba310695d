"""Users' SQL is read as PostgreSQL reads it."""

import random

import pytest

from lapse_schemas.sql_text import Statement, bind, check_clause, may_read_tables, one_line


@pytest.mark.parametrize(
    ("clause", "problem"),
    [
        ("a) OR (true", "unbalanced"),
        (r"a = '\') OR (true OR b = '\'", "unbalanced"),
        ("a # 1 = 0) OR (true", "unbalanced"),
        ("a; DROP TABLE b", "semicolon"),
        ("a = 1 WHERE b", "its own WHERE"),
        ("a = b.c FROM b", "its own FROM"),
        ("set a = 1", "must not start with SET"),
        ("a = $1", "parameter"),
        ("a = 'b", "never closed"),
        ("a /* /* */", "never closed"),
        ("a = $x$ $y$", "never closed"),
        (" -- nothing", "is empty"),
    ],
)
def test_a_clause_cannot_reach_outside_its_place(clause, problem):
    with pytest.raises(ValueError, match=problem):
        check_clause(clause)


def test_only_real_parameters_are_bound():
    untouched = r"""':key', "a:key", E'\':key', '\', $q$ :key; $q$, a[1:key], a[f(1):n], b::text"""
    assert bind(f"SELECT {untouched}, ARRAY [:KEY], 1 # :attempt, :key::int; -- :due_at") == (
        Statement(
            f"SELECT {untouched}, ARRAY [($1::text)], 1 # ($2::integer), ($1::text)::int",
            ("key", "attempt"),
        ),
    )


@pytest.mark.parametrize("sql", ["commit", "SELECT 1; /* c */ END", "PREPARE TRANSACTION 'a'"])
def test_an_action_cannot_end_its_transaction(sql):
    with pytest.raises(ValueError, match="already runs in the claim's transaction"):
        bind(sql)


def test_subqueries_and_unknown_functions_may_read_tables():
    assert all(map(may_read_tables, ["a IN (TABLE b)", "EXISTS(SELECT)", '"Paid" (id)', "s.f(a)"]))
    assert not any(map(may_read_tables, ["NOT (a IN (1, 2))", "a = 'select f()' -- select"]))


async def test_postgresql_agrees_on_where_strings_and_comments_end(fleet):
    chance = random.Random(2)
    pieces = [*"'\\\"$;()\n ", "''", "--", "/*", "*/", "$$", "$a$", "# ", ":key", "E"]
    for _ in range(300):
        text = "".join(chance.choices(pieces, k=chance.randrange(8)))
        doubled = text.replace("'", "''")
        escaped = text.replace("\\", "\\\\").replace("'", "\\'")
        remark = text.replace("\n", "")
        items = f"'{doubled}', E'{escaped}' --{remark}\n, $z${text} $z$ /*/**/'*/"
        [statement] = bind(f"SELECT {items}, :key")
        assert tuple(await fleet.sql.fetchrow(statement.text, "k")) == (text, text, text + " ", "k")
        assert await fleet.sql.fetchval(f"SELECT {one_line(items)}") == text
