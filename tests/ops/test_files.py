"""The deployment files, judged by their own tools."""

import json
import re

import kubernetes_validate
import pytest
import yaml

from lapse.dev import conda_prefix
from lapse_schemas.settings import SECRETS, Settings, variable
from lapse_schemas.units import parse_duration
from tests.ops.containers import instructions
from tests.ops.kit import ROOT, program, run
from tests.ops.prometheus import CONFIGURATION

TO_STOP = Settings.model_fields["drain"].default.total_seconds() + 15


def tool(name):
    return conda_prefix(["docker-compose=5", "kustomize=5"]) / "bin" / name


def test_each_alert_has_a_test_case_and_a_runbook_entry():
    alerts = set(re.findall(r"- alert: (\w+)", CONFIGURATION.with_name("alerts.yml").read_text()))
    cases = yaml.safe_load(CONFIGURATION.with_name("alerts.test.yml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == alerts
    assert {check["alertname"] for check in checks if "exp_alerts" not in check} == alerts
    assert set(re.findall(r"^## (\w+)", (ROOT / "docs/runbook.md").read_text(), re.M)) == alerts


@pytest.mark.slow
def test_promtool_accepts_the_configuration_and_the_alerts_pass_their_cases():
    run(program("promtool"), "check", "config", CONFIGURATION)
    run(program("promtool"), "test", "rules", CONFIGURATION.with_name("alerts.test.yml"))


@pytest.mark.slow
def test_compose_is_valid_pinned_and_published_on_loopback_only():
    config = json.loads(run(tool("docker-compose"), "config", "--format=json", cwd=ROOT))
    services = config["services"]
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"]), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ())), name
        for volume in service["volumes"]:
            assert volume["source"] in config["volumes"] or (ROOT / volume["source"]).exists()
        passwords = [key for key in service.get("environment", {}) if re.search("PASS|TOKEN", key)]
        assert all(key.endswith("_FILE") for key in passwords), name
    worker = services["worker"]
    assert not {"ports", "container_name"} & worker.keys()  # either would stop --scale
    assert parse_duration(worker["stop_grace_period"]).total_seconds() >= TO_STOP

    [discovery] = yaml.safe_load(CONFIGURATION.read_text())["scrape_configs"][0]["dns_sd_configs"]
    assert set(discovery["names"]) == {"producer", "worker", "api"} <= services.keys()
    assert f"LAPSE_HTTP_PORT={discovery['port']}" in instructions("ENV")[0].split()


@pytest.mark.slow
@pytest.mark.parametrize("kubernetes", ["1.30", "1.35"])
def test_the_manifests_fit_the_schemas_the_settings_and_the_drain(kubernetes):
    built = list(yaml.safe_load_all(run(tool("kustomize"), "build", ROOT / "ops/kubernetes")))
    for resource in built:
        kubernetes_validate.validate(resource, kubernetes, strict=True)

    def of_kind(kind):
        return {each["metadata"]["name"]: each for each in built if each["kind"] == kind}

    known = {*map(variable, Settings.model_fields), *(variable(f"{name}_file") for name in SECRETS)}
    budgets, maps = of_kind("PodDisruptionBudget"), of_kind("ConfigMap")
    assert set(of_kind("Deployment")) == {"lapse-producer", "lapse-worker", "lapse-api"}
    for name, deployment in of_kind("Deployment").items():
        pod = deployment["spec"]["template"]["spec"]
        [container] = pod["containers"]
        assert container["args"] == [name.removeprefix("lapse-")]
        assert {"readinessProbe", "livenessProbe", "resources"} <= container.keys()
        assert maps[container["envFrom"][0]["configMapRef"]["name"]]["data"].keys() <= known
        assert pod["terminationGracePeriodSeconds"] >= TO_STOP
        assert budgets[name]["spec"]["selector"] == deployment["spec"]["selector"]
