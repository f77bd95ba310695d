import json
import re
import tomllib

import jsonschema

from lapse_schemas import contracts
from lapse_schemas.definitions.file import read_definitions
from tests.events.outside import ROOT, check_contract


def test_the_contracts_are_current():
    for path, content in contracts.documents().items():
        cure = "Run `python -m lapse_schemas.contracts schemas`."
        assert json.loads((ROOT / "schemas" / path).read_bytes()) == json.loads(content), cure


def test_every_schema_is_valid_and_every_reference_leads_somewhere():
    for path, content in contracts.documents().items():
        document = json.loads(content)
        if path.startswith("json/"):
            jsonschema.Draft202012Validator.check_schema(document)
        for reference in re.findall(r'"\$ref": "#/(.*?)"', content.decode()):
            target = document
            for step in reference.split("/"):
                assert step in target, (path, reference)
                target = target[step]


def test_the_manuals_examples_meet_the_contracts():
    manual = (ROOT / "docs" / "events.md").read_text()
    files = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    for file in [*files, (ROOT / "examples" / "unpaid-order" / "lapse.toml").read_text()]:
        assert read_definitions(file.encode()).mistakes == []
        check_contract("definitions", tomllib.loads(file))
    commands, letter, webhook = re.findall(r"```json\n(.*?)```", manual, re.DOTALL)
    for command in commands.splitlines():
        check_contract("command", json.loads(command))
    check_contract("dead-letter", json.loads(letter))
    check_contract("webhook", json.loads(webhook))
