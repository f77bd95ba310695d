import asyncio
import re
import subprocess
import sys

from tests.events.outside import ROOT

EXAMPLE = ROOT / "examples" / "unpaid-order"


async def test_the_example_prints_what_its_page_says(kafka_fleet):
    fleet = kafka_fleet

    def on_shared_servers(name):
        text = (EXAMPLE / name).read_text()
        return re.sub(r'(?<=")shop\.|\blapse\.(?=set)', f"{fleet.namespace}.", text)

    await fleet.sql.execute(on_shared_servers("schema.sql"))
    await fleet.apply(on_shared_servers("lapse.toml"))
    await fleet.start("standalone")
    shop = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-c", on_shared_servers("shop.py")],
        env=fleet.environment,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert f"```text\n{shop.stdout}```" in (EXAMPLE / "README.md").read_text(), shop.stderr
    statuses = await fleet.sql.fetchval("SELECT array_agg(status ORDER BY id) FROM orders")
    assert statuses == ["paid", "cancelled"]
