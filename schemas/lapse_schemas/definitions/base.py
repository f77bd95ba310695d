"""What the kinds of definition share."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from lapse_schemas import limits
from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.validation import describe
from lapse_schemas.zones import parse_zone

Fields = dict[str, Any]
MOST_DIGITS = 1_000


def check_name(name: str) -> str:
    if len(name) > limits.NAME_LENGTH or not re.fullmatch(r"\w[\w.:-]*", name):
        raise ValueError(
            f"{name!r:.120} is not a name. Use up to {limits.NAME_LENGTH} letters, digits "
            "and _ - . : characters, starting with a letter or digit."
        )
    return name


def _check_numbers(value: Any) -> None:
    """PostgreSQL writes a JSON number out in full, so 1e999999 would be a million digits."""
    if isinstance(value, Decimal):
        if not value.is_finite() or abs(value.adjusted()) > MOST_DIGITS:
            raise ValueError(
                f"has the number {value!s:.40}, which cannot be stored. "
                f"Keep within 1e-{MOST_DIGITS} and 1e{MOST_DIGITS}, or put it in quotes."
            )
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_numbers(item)


Name = Annotated[str, AfterValidator(check_name)]
Zone = Annotated[str, AfterValidator(lambda zone: parse_zone(zone).key)]
Label = Annotated[str, Field(max_length=1_000), AfterValidator(str.strip)]


class Definition(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, fields: Mapping[str, Any], subject: str = "") -> Self:
        try:
            limits.check_storable(fields, depth=-1)
            _check_numbers(fields)
            return cls.model_validate(fields)
        except ValidationError as error:
            mistakes = [Mistake(subject, *mistake) for mistake in describe(error, cls)]
        except ValueError as error:
            mistakes = [Mistake(subject, "", str(error))]
        raise Invalid(*mistakes)

    def fields(self) -> Fields:
        """The definition as it is stored: one spelling for each value, and no defaults."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        # Pydantic would turn the decimals in free-form JSON, such as a payload, into strings.
        free = (name for name in fields if type(self).model_fields[name].annotation is Any)
        return fields | {name: getattr(self, name) for name in free}

    def actions(self) -> Iterator[tuple[str, str]]:
        """The actions that this definition names, each with the field that names it."""
        if action := getattr(self, "action", None):
            yield "action", action

    def contradictions(self) -> Iterator[tuple[str, str]]:
        """Fields that are valid alone but not together, each with its message."""
        return iter(())

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if mistakes := [Mistake("", *found) for found in self.contradictions()]:
            raise Invalid(*mistakes)
        return self
