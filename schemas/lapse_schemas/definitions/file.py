"""Reading definitions files. Later files override earlier ones, field by field."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, cast

from lapse_schemas import limits
from lapse_schemas.definitions import MODELS, UNNAMED, Definition, Fields, Kind, Ref
from lapse_schemas.definitions.base import check_name
from lapse_schemas.definitions.variables import substitute
from lapse_schemas.errors import Invalid, Mistake, did_you_mean

_TOO_DEEP = f"is nested more than {limits.PAYLOAD_DEPTH} levels deep. Flatten it."
_TWICE = "is written twice, or has a field twice, in two spellings."
# tomllib takes time and memory that grow with the square of a dotted key's length.
_ENDLESS_KEY = re.compile(rb"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){200}""")


# Fields of which a definition has one. A later file's choice replaces an earlier file's.
_ALTERNATIVES = [
    {"cron", "every", "delay"},
    {"set", "delete"},
    {"sql", "publish", "webhook", "remote"},
    {"at", "after"},
]

Files = bytes | Mapping[str, bytes]  # one file's content, or several by name, in order


@dataclass
class DefinitionsFile:
    """One file, or several read as one."""

    owner: str | None = None
    definitions: dict[Ref, Definition] = field(default_factory=dict)
    faulty: dict[Ref, Fields] = field(default_factory=dict)  # as written, for further checks
    mistakes: list[Mistake] = field(default_factory=list)


def read_definitions(files: Files, environment: Mapping[str, str] | None = None) -> DefinitionsFile:
    """Read what can be read. Mistakes are collected, to be reported with the database's."""
    file, environment = DefinitionsFile(), environment or {}
    written: dict[Ref, Fields] = {}
    named = {"The file": files} if isinstance(files, bytes) else files
    for name, content in named.items():
        seen = set()
        for ref, fields in _sections(file, _parse_toml(name, content), environment):
            if ref in seen:
                file.mistakes.append(Mistake(str(ref), "", _TWICE))
            seen.add(ref)
            written[ref] = _overridden(written.get(ref, {}), fields)
    for ref, fields in written.items():
        _add(file, ref, fields, environment)
    return file


def _sections(
    file: DefinitionsFile, toml: dict[str, Any], environment: Mapping[str, str]
) -> Iterator[tuple[Ref, Fields]]:
    for section, body in toml.items():
        kind = cast(Kind, section.lower())
        bodies = {}
        if section.lower() == "owner":
            _set_owner(file, body, environment)
        elif kind not in MODELS:
            known = [*MODELS, "owner"]
            cure = did_you_mean(section, known) or f" The sections are: {', '.join(MODELS)}."
            file.mistakes.append(Mistake(section, "", f"is not a section.{cure}"))
        elif kind in UNNAMED:
            bodies = {"": body}
        elif isinstance(body, dict) and all(isinstance(fields, dict) for fields in body.values()):
            bodies = body
        else:
            file.mistakes.append(Mistake(section, "", f"needs a name. Write [{kind}.my-name]."))
        for name, fields in bodies.items():
            try:
                yield Ref(kind, name), _normalised(Ref(kind, name), fields)
            except ValueError as error:
                file.mistakes.append(Mistake(str(Ref(kind, name)), "", str(error)))


def _normalised(ref: Ref, written: Any) -> Fields:
    if not isinstance(written, dict):
        raise ValueError(f"must be a section. Write [{ref}].")
    if ref.kind not in UNNAMED:
        check_name(ref.name)
    limits.check_storable(written, depth=-1)
    fields = {name.lower().replace("-", "_"): value for name, value in written.items()}
    if len(fields) < len(written):
        raise ValueError(_TWICE)
    return fields


def _set_owner(file: DefinitionsFile, written: Any, environment: Mapping[str, str]) -> None:
    """Every later check depends on who the owner is, so a mistake here ends the reading."""
    try:
        if not isinstance(written, str):
            raise ValueError('must be text, such as owner = "billing", above the first section.')
        fields, problems = substitute({"owner": written}, Definition, environment)
        if problems:
            raise ValueError(problems["owner"])
        owner = check_owner(fields["owner"])
        if file.owner not in (None, owner):
            raise ValueError(
                f"is {file.owner!r} in one file and {owner!r} in another. Apply them separately."
            )
    except ValueError as error:
        raise Invalid(Mistake("", "owner", str(error))) from None
    file.owner = owner


def check_owner(written: str) -> str:
    return check_name(written.strip().lower())


def _overridden(earlier: Fields, later: Fields) -> Fields:
    chosen = {name for name, value in later.items() if value is not False}
    replaced = {name for choice in _ALTERNATIVES if choice & chosen for name in choice}
    return {name: value for name, value in earlier.items() if name not in replaced} | later


def _add(file: DefinitionsFile, ref: Ref, written: Fields, environment: Mapping[str, str]) -> None:
    subject, model = str(ref), MODELS[ref.kind]
    fields, problems = substitute(written, model, environment)
    if "owner" in fields:
        problems["owner"] = "is the whole file's. Move it above the first section."
    mistakes = [Mistake(subject, *problem) for problem in problems.items()]
    try:
        definition = model.parse(fields, subject)
    except Invalid as error:
        mistakes += (each for each in error.mistakes if each.field not in problems)
    if mistakes:
        file.mistakes += mistakes
        file.faulty[ref] = fields
    else:
        file.definitions[ref] = definition


def _parse_toml(name: str, content: bytes) -> dict[str, Any]:
    if len(content) > limits.FILE_BYTES:
        problem = f"is over {limits.FILE_BYTES // 2**20} MB. Split it."
    elif _ENDLESS_KEY.search(content):
        problem = _TOO_DEEP
    else:
        try:
            return tomllib.loads(content.decode("utf-8-sig"), parse_float=Decimal)
        except UnicodeDecodeError:
            problem = "is not UTF-8. Save it as UTF-8."
        except RecursionError:
            problem = _TOO_DEEP
        except ArithmeticError:
            problem = "has a number that is too large. Put it in quotes."
        except ValueError as error:
            problem = f"is not valid TOML: {error}.{_stray_character(content, error)}"
    raise Invalid(Mistake("", "", f"{name} {problem}"))


def _stray_character(content: bytes, error: ValueError) -> str:
    """Text copied from a page brings curly quotes and no-break spaces, which look right."""
    if not (place := re.search(r"line (\d+), column (\d+)", str(error))):
        return ""
    line = content.decode("utf-8-sig").split("\n")[int(place[1]) - 1]
    found = line[int(place[2]) - 1 :][:1]
    if found.isascii():
        return ""
    return f" There is a {unicodedata.name(found, 'hidden character').lower()} there. Retype it."
