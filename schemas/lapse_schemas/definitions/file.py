"""Reading a definitions file."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, cast

from lapse_schemas import limits
from lapse_schemas.definitions import MODELS, UNNAMED, Definition, Fields, Kind, Ref
from lapse_schemas.definitions.base import check_name
from lapse_schemas.errors import Invalid, Mistake, did_you_mean

_TOO_DEEP = f"The file is nested more than {limits.PAYLOAD_DEPTH} levels deep. Flatten it."
# tomllib takes time and memory that grow with the square of a dotted key's length.
_ENDLESS_KEY = re.compile(rb"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){200}""")


@dataclass
class DefinitionsFile:
    definitions: dict[Ref, Definition] = field(default_factory=dict)
    faulty: dict[Ref, Fields] = field(default_factory=dict)  # as written, for further checks
    mistakes: list[Mistake] = field(default_factory=list)


def read_definitions(content: bytes) -> DefinitionsFile:
    """Read what can be read. Mistakes are collected, to be reported with the database's."""
    file = DefinitionsFile()
    for section, body in _parse_toml(content).items():
        kind = cast(Kind, section.lower())
        if kind not in MODELS:
            cure = did_you_mean(section, MODELS) or f" The sections are: {', '.join(MODELS)}."
            file.mistakes.append(Mistake(section, "", f"is not a section.{cure}"))
        elif kind in UNNAMED:
            _add(file, Ref(kind), body)
        elif isinstance(body, dict) and all(isinstance(fields, dict) for fields in body.values()):
            for name, fields in body.items():
                _add(file, Ref(kind, name), fields)
        else:
            file.mistakes.append(Mistake(section, "", f"needs a name. Write [{kind}.my-name]."))
    return file


def _add(file: DefinitionsFile, ref: Ref, written: Any) -> None:
    subject = str(ref)
    try:
        if not isinstance(written, dict):
            raise ValueError(f"must be a section. Write [{ref}].")
        if ref.kind not in UNNAMED:
            check_name(ref.name)
        fields = {name.lower().replace("-", "_"): value for name, value in written.items()}
        if len(fields) < len(written) or ref in file.definitions:
            raise ValueError("is written twice, or has a field twice, in two spellings.")
        file.faulty[ref] = fields
        file.definitions[ref] = MODELS[ref.kind].parse(fields, subject)
        del file.faulty[ref]
    except Invalid as error:
        file.mistakes += error.mistakes
    except ValueError as error:
        file.mistakes.append(Mistake(subject, "", str(error)))


def _parse_toml(content: bytes) -> dict[str, Any]:
    if len(content) > limits.FILE_BYTES:
        problem = f"The file is over {limits.FILE_BYTES // 2**20} MB. Split it."
    elif _ENDLESS_KEY.search(content):
        problem = _TOO_DEEP
    else:
        try:
            return tomllib.loads(content.decode("utf-8-sig"), parse_float=Decimal)
        except UnicodeDecodeError:
            problem = "The file is not UTF-8. Save it as UTF-8."
        except RecursionError:
            problem = _TOO_DEEP
        except ArithmeticError:
            problem = "The file has a number that is too large. Put it in quotes."
        except ValueError as error:
            problem = f"The file is not valid TOML: {error}.{_stray_character(content, error)}"
    raise Invalid(Mistake("", "", problem))


def _stray_character(content: bytes, error: ValueError) -> str:
    """Text copied from a page brings curly quotes and no-break spaces, which look right."""
    if not (place := re.search(r"line (\d+), column (\d+)", str(error))):
        return ""
    line = content.decode("utf-8-sig").split("\n")[int(place[1]) - 1]
    found = line[int(place[2]) - 1 :][:1]
    if found.isascii():
        return ""
    return f" There is a {unicodedata.name(found, 'hidden character').lower()} there. Retype it."
