"""Writing a conversion out: definitions as TOML, timers as SQL, and a report for people."""

from collections.abc import Iterator

import tomli_w

from lapse.operations.quartz.conversion import Conversion
from lapse_schemas.namespace import in_namespace

_BEFORE_TIMERS = """\
-- Quartz's one-off triggers. Run this after `lapse apply`, when Quartz has stopped for good.
-- The table lists the timers that were set, so that running this again repeats none.
CREATE TABLE IF NOT EXISTS quartz_imported (
    action text, key text, at timestamptz, PRIMARY KEY (action, key, at));
WITH timer (action, key, at, payload) AS (VALUES
"""
_AFTER_TIMERS = """
), new AS (
    INSERT INTO quartz_imported SELECT action, key, at::timestamptz FROM timer
    ON CONFLICT DO NOTHING RETURNING action, key, at
)
SELECT count(lapse.set_timer(key, action, new.at, payload::jsonb)) AS timers_set
FROM new JOIN timer USING (action, key);
"""


def definitions(conversion: Conversion) -> str:
    sections = {"action": conversion.actions, "schedule": conversion.schedules}
    return tomli_w.dumps({kind: named for kind, named in sections.items() if named})


def timers_sql(conversion: Conversion, namespace: str) -> str:
    if not conversion.timers:
        return "-- Quartz has no one-off triggers to carry over.\n"
    rows = (
        f"    ({', '.join(map(_literal, (action, key, at.isoformat(), payload)))})"
        for action, key, at, payload in conversion.timers.values()
    )
    return _BEFORE_TIMERS + ",\n".join(rows) + in_namespace(_AFTER_TIMERS, namespace)


def report(conversion: Conversion) -> Iterator[str]:
    for heading, findings in (("Left out", conversion.left_out), ("To check", conversion.notes)):
        for sentence, names in findings.items():
            yield f"{heading}: {sentence}."
            yield from (f"    {name}" for name in names)
    left_out = sum(map(len, conversion.left_out.values()))
    yield (
        f"Actions: {len(conversion.actions):,}. Schedules: {len(conversion.schedules):,}. "
        f"Timers: {len(conversion.timers):,}. Triggers left out: {left_out:,}."
    )


def _literal(text: str) -> str:
    """An SQL string on one line, with nothing in it that could steer a terminal."""
    quoted = text.replace("'", "''")
    if quoted.isprintable() and "\\" not in quoted:
        return f"'{quoted}'"
    doubled = quoted.replace("\\", "\\\\")
    escaped = "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in doubled)
    return f"E'{escaped}'"
