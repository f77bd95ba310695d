"""`${NAME}` in a definitions file, which is replaced from the environment as the file is read."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from lapse_schemas.definitions.base import Definition, Fields

SQL_FIELDS = {"sql", "where", "set", "deadline"}
# These may hold secrets. They are stored as written, and the process that sends reads the variable.
SECRET_FIELDS = {"webhook", "headers", "secret"}

_REFERENCE = re.compile(r"(?P<escape>\$?)\$\{(?P<name>[A-Za-z_]\w*)(?P<rest>:[^}]*)?\}")
# Narrower, since SQL may well hold an array such as $${a}$$, or a template such as '${name}'.
_IN_SQL = re.compile(r"(?<!\$)\$\{([A-Z_][A-Z0-9_]*(?::[^}]*)?)\}")


def substitute(
    fields: Fields, model: type[Definition], environment: Mapping[str, str]
) -> tuple[Fields, dict[str, str]]:
    """The fields with their variables' values, and what is wrong with each field that failed."""
    replaced, problems = dict(fields), {}
    for name, value in fields.items():
        try:
            replaced[name] = _in_field(name, value, model, environment)
        except ValueError as error:
            problems[name] = str(error)
    return replaced, problems


def _in_field(name: str, value: Any, model: type[Definition], env: Mapping[str, str]) -> Any:
    if name in SQL_FIELDS:
        if isinstance(value, str) and (found := _IN_SQL.search(value)):
            raise ValueError(
                f"is SQL, in which {found[0]:.60} is not replaced. Override the field in a second "
                f"file. If you mean that very text, write '$' || '{found[0][1:]:.60}'."
            )
        return value
    if name in SECRET_FIELDS:
        if any(found["rest"] for text in _texts(value) for found in _REFERENCE.finditer(text)):
            raise ValueError("takes ${NAME} without a default, since the worker reads it.")
        return value
    replaced = _replaced(value, env)
    field = model.model_fields.get(name)
    is_number = field and int in (field.annotation, *get_args(field.annotation))
    if is_number and replaced != value and re.fullmatch(r"\s*[0-9]{1,18}\s*", str(replaced)):
        return int(replaced)
    return replaced


def _texts(value: Any) -> Iterator[str]:
    values = value.values() if isinstance(value, dict) else [value]
    return (each for each in values if isinstance(each, str))


def _replaced(value: Any, environment: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, environment) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, environment) for item in value]
    if isinstance(value, str):
        return _REFERENCE.sub(lambda reference: _value_of(reference, environment), value)
    return value


def _value_of(reference: re.Match[str], environment: Mapping[str, str]) -> str:
    name, rest = reference["name"], reference["rest"]
    if reference["escape"]:
        return reference[0][1:]
    if rest and not rest.startswith(":-"):
        raise ValueError(f"has {reference[0]:.60}. Write a default as ${{{name}:-value}}.")
    if value := environment.get(name):
        return value
    if rest:
        return rest[2:]
    raise ValueError(
        f"needs the environment variable {name}, which is not set. Set it, give a default as "
        f"${{{name}:-value}}, or write $${{{name}}} if you mean that very text."
    )
