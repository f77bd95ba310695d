"""The examples in docs/definitions.md, docs/expiries.md and docs/safeguards.md."""

import doctest
import re
from pathlib import Path

from lapse_schemas.definitions import MODELS, Expiry
from lapse_schemas.units import format_duration, parse_duration
from tests.support.waiting import until

DOCS = Path(__file__).parents[2] / "docs"
DEFINITIONS = (DOCS / "definitions.md").read_text()
EXPIRIES = (DOCS / "expiries.md").read_text()


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


async def run_page(fleet, page):
    for language, text in blocks(page):
        if language == "sql":
            await fleet.sql.execute(text)
        elif language == "toml":
            (fleet.directory / "lapse.toml").write_text(text)
        else:
            for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                line, shown = example.split("\n", 1)
                variables, command = line.split("lapse ", 1)
                environment = dict(each.split("=") for each in variables.split())
                if command == "pause trials":
                    await fleet.start("standalone")
                    await fleet.until("SELECT bool_and(is_locked) FROM account", True)
                    await fleet.processes[-1].stop()
                fails = shown.startswith("[")
                result = await fleet.cli(*command.split(), expect=int(fails), **environment)
                printed = result.stderr if fails else result.stdout
                assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), (
                    printed
                )


async def test_the_commands_print_what_the_page_shows(fleet):
    await run_page(fleet, DEFINITIONS)


async def test_the_safeguards_work_as_the_page_shows(fleet):
    await run_page(fleet, (DOCS / "safeguards.md").read_text())


async def test_the_expiries_leave_the_history_that_the_page_shows(fleet):
    *examples, (_, query) = blocks(EXPIRIES)
    for language, text in examples:
        await (fleet.sql.execute(text) if language == "sql" else fleet.apply(text))
    await fleet.start("standalone")

    async def history():
        return [(source, str(count)) for source, count in await fleet.sql.fetch(query)]

    await until(history, re.findall(r"^\| ([\w-]+) \| (\d+) \|$", EXPIRIES, re.MULTILINE))
    assert list(map(tuple, await fleet.sql.fetch("TABLE ledger"))) == [(7, -250)]
    assert list(map(tuple, await fleet.sql.fetch("TABLE mail"))) == [(7, 2)]


def test_the_tables_agree_with_the_code():
    durations = re.findall(r'^\| `"(.+)"` \| `"(.+)"` \|$', DEFINITIONS, re.MULTILINE)
    assert durations
    for written, stored in durations:
        assert format_duration(parse_duration(written)) == stored
    assert [kind for kind in MODELS if f"| `[{kind}" not in DEFINITIONS] == []
    assert [field for field in Expiry.model_fields if f"`{field}`" not in EXPIRIES] == []
