import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from tests.web.shop import TOKEN, add_failures, add_runs

# Most requests name things that exist, so that they get past the look-up.
CONFIGURATION = """
[dictionaries.names]
values = ["promotion", "coupons", "report"]
[dictionaries.actions]
values = ["report"]
[dictionaries.crons]
values = ["* * * * *", "0 0 0 29 2 ?"]
[parameters]
"path.name" = { dictionary = "names", probability = 0.7 }
"path.action" = { dictionary = "actions", probability = 0.8 }
"body.action" = { dictionary = "actions", probability = 0.8 }
"body.cron" = { dictionary = "crons", probability = 0.8 }
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"


@pytest.mark.slow
async def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(shop):
    await add_runs(shop, 3, "coupons")
    await add_failures(shop, 3)
    [api] = await shop.start("api")
    (shop.directory / "schemathesis.toml").write_text(CONFIGURATION)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run"),
        *(f"{await api.url()}/api/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"),
        *("--checks", f"{CHECKS},response_schema_conformance", "--phases", "fuzzing"),
        *("--max-examples", "20", "--seed", "1"),
    ]
    ran = await asyncio.to_thread(
        subprocess.run, command, cwd=shop.directory, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert api.events("a request failed") == []
