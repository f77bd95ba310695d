"""Merging a file's definition with what people have since changed by hand."""

from typing import Literal, NamedTuple

from lapse.operations.definitions.change import Stored, differing, field_text
from lapse_schemas.definitions import Definition, Fields
from lapse_schemas.errors import Invalid

Side = Literal["file", "console"]


class Merged(NamedTuple):
    fields: Fields | None  # None if it stays deleted
    conflicts: list[str]  # fields that both sides changed, and not to the same value
    kept: list[str]  # fields where an edit by hand stands over the file


def merge(stored: Stored, in_file: Fields, prefer: Side | None, model: type[Definition]) -> Merged:
    base, live = stored.applied or {}, stored.fields
    changed_in_file = differing(base, in_file)
    if live is None:
        if stored.applied is None or prefer == "file":
            return Merged(in_file, [], [])
        return Merged(None, [] if prefer else changed_in_file, [])
    conflicts = [
        name
        for name in changed_in_file
        if field_text(live, name) not in {field_text(base, name), field_text(in_file, name)}
    ]
    taken = {name for name in changed_in_file if name not in conflicts or prefer == "file"}
    fields = {name: value for name, value in live.items() if name not in taken}
    fields |= {name: value for name, value in in_file.items() if name in taken}
    if differing(in_file, fields) and not _is_valid(model, fields):
        # Such as a `cron` from one side and an `every` from the other: one side must win whole.
        pause = {"enabled": fields["enabled"]} if "enabled" in fields else {}
        fields = _without_pause(in_file if prefer == "file" else live) | pause
        conflicts = differing(_without_pause(in_file), _without_pause(live))
    return Merged(fields, [] if prefer else conflicts, differing(in_file, fields))


def _without_pause(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if name != "enabled"}


def _is_valid(model: type[Definition], fields: Fields) -> bool:
    try:
        model.parse(fields)
    except Invalid:
        return False
    return True
