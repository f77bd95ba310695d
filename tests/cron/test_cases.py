import json
from datetime import datetime
from pathlib import Path

import pytest

from lapse_schemas.cron import next_firings, parse

CASES = [
    json.loads(line)
    for path in sorted(Path(__file__).parent.glob("*.jsonl"))
    for line in path.read_text().splitlines()
]


def cases(invalid):
    chosen = [case for case in CASES if case.get("invalid", False) == invalid]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=lambda c: f"{c['dialect']} {c['cron']}")


@cases(invalid=False)
def test_firings(case):
    after = datetime.fromisoformat(case["after"])
    firings = next_firings(case["cron"], case["zone"], after, 5, case["dialect"])
    assert firings == [datetime.fromisoformat(text) for text in case["next"]]
    assert parse(case["cron"], case["dialect"]).can_fire() or not firings


@cases(invalid=True)
def test_refusals(case):
    with pytest.raises(ValueError, match=r"^cron "):
        next_firings(case["cron"], dialect=case["dialect"])
