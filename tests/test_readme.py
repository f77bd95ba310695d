"""The README's example works as written, and the docs' links lead somewhere."""

import re
import shlex
import textwrap
from pathlib import Path

import lapse
from lapse.testing import fire

ROOT = Path(__file__).parents[1]


async def test_the_example_expires_a_coupon_and_runs_a_timer(fleet):
    page = (ROOT / "README.md").read_text().partition("## Expire your own rows")[2]
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    await fleet.sql.execute(page.partition("```sql")[2].partition("```")[0])
    (fleet.directory / "lapse.toml").write_text(blocks["toml"])
    *commands, [role] = [shlex.split(line)[1:] for line in blocks["sh"].splitlines()[1:]]
    for command in commands:
        await fleet.cli(*command)
    await fleet.start(role)

    await fleet.until("SELECT array_agg(id) FROM coupon WHERE is_used", [1])
    for command in re.findall(r"`lapse ((?:explain|token) .*?)`", page):
        await fleet.cli(*command.split())
    await fleet.sql.execute(blocks["sql"].replace("15 minutes", "15 ms"))
    await fleet.until("SELECT unused FROM report ORDER BY day DESC", 1)


async def test_the_handlers_on_the_first_screen_work(fleet):
    page = (ROOT / "README.md").read_text().partition("## ")[0]
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    # tests/spring compiles and runs that page's examples.
    assert textwrap.indent(blocks["java"], "    ") in (ROOT / "docs/spring.md").read_text()
    exec(blocks["python"], {"app": (app := lapse.App())})
    await fleet.sql.execute("CREATE TABLE orders AS SELECT 7 AS id, 'unpaid' AS state")
    async with fleet.sql.acquire() as db:
        await fire(app, "cancel_order", key="7", db=db)
    assert await fleet.sql.fetchval("SELECT state FROM orders") == "cancelled"


def test_every_link_between_pages_has_its_file():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]
    links = [
        (page, target)
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text())
    ]
    assert links
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []
