"""Pydantic's errors, reworded for the person who wrote the input."""

from collections.abc import Iterator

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


def describe(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Each mistake's field and message. Values are left out, since one may be a secret."""
    for detail in error.errors():
        field = str(detail["loc"][0]) if detail["loc"] else ""
        cause = detail.get("ctx", {}).get("error")
        if isinstance(cause, Invalid):
            yield from ((mistake.field, mistake.message) for mistake in cause.mistakes)
        elif cause:
            yield field, str(cause)
        elif detail["type"] == "missing":
            yield field, "is required."
        elif detail["type"] == "extra_forbidden":
            known = model.model_fields
            cure = did_you_mean(field, known) or f" The fields are: {', '.join(known)}."
            yield field, f"is not a field.{cure}"
        elif detail["type"] in _WRONG_TYPE:
            yield field, _WRONG_TYPE[detail["type"]]
        else:
            yield field, detail["msg"].removeprefix("Input ").removeprefix("String ") + "."
