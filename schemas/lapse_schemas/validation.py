"""Pydantic's errors, reworded for the person who wrote the input."""

from collections.abc import Collection, Iterator
from typing import get_args

from pydantic import BaseModel, BeforeValidator, ValidationError

from lapse_schemas.errors import Invalid, did_you_mean

LowerCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)

_WRONG_TYPE = {
    "string_type": "must be text, in quotes.",
    "list_type": 'must be a list, such as ["a", "b"].',
    "int_type": "must be a whole number, without quotes.",
    "bool_type": "must be true or false.",
    "bool_parsing": "must be true or false.",
}


def _place(path: tuple[int | str, ...], model: type[BaseModel]) -> tuple[str, Collection[str]]:
    """The field at fault, such as `timers[3].at` in a list of models, and those beside it."""
    match path:
        case (str(field), int(place), str(inner), *_) if field in model.model_fields:
            for item in get_args(model.model_fields[field].annotation):
                if isinstance(item, type) and issubclass(item, BaseModel):
                    return f"{field}[{place}].{inner}", item.model_fields
    return str(path[0]) if path else "", model.model_fields


def describe(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Each mistake's field and message. Values are left out, since one may be a secret."""
    for detail in error.errors():
        field, known = _place(detail["loc"], model)
        cause = detail.get("ctx", {}).get("error")
        if isinstance(cause, Invalid):
            yield from ((mistake.field, mistake.message) for mistake in cause.mistakes)
        elif cause:
            yield field, str(cause)
        elif detail["type"] == "missing":
            yield field, "is required."
        elif detail["type"] == "extra_forbidden":
            cure = (
                did_you_mean(str(detail["loc"][-1]), known)
                or f" The fields are: {', '.join(known)}."
            )
            yield field, f"is not a field.{cure}"
        elif detail["type"] in _WRONG_TYPE:
            yield field, _WRONG_TYPE[detail["type"]]
        else:
            yield field, detail["msg"].removeprefix("Input ").removeprefix("String ") + "."
