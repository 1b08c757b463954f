"""The dashboard, the alerts and the scalers, against what a worker really exports."""

import http.client
import json
import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from plait import Client
from tests.deployment import app
from tests.deployment.compose import ROOT, free_ports
from tests.support.processes import Workers
from tests.support.waiting import until


def documents(path):
    return list(yaml.safe_load_all((ROOT / "infra" / path).read_text()))


RULES = documents("prometheus/alerts.yml")[0]["groups"][0]["rules"]
SCALERS = {
    scaler["spec"]["scaleTargetRef"]["name"]: scaler["spec"]["triggers"][0]["metadata"]
    for scaler in documents("kubernetes/keda/scalers.yaml")
}
DASHBOARD = json.loads((ROOT / "infra/grafana/plait.json").read_text())
QUERIES = [
    *(rule["expr"] for rule in RULES),
    *(scaler["query"] for scaler in SCALERS.values()),
    *(target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]),
    *(variable["query"] for variable in DASHBOARD["templating"]["list"]),
]


def scrape(port):
    """Each metric's name, with the labels of its samples, if it has any yet."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as worker:
        worker.request("GET", "/metrics")
        text = worker.getresponse().read().decode()
    found = defaultdict(set)
    for family in text_string_to_metric_families(text):
        suffix = {"counter": "_total", "histogram": "_bucket"}.get(family.type, "")
        found.setdefault(family.name + suffix, set())
        for sample in family.samples:
            found[sample.name] |= {"job", *sample.labels}  # Prometheus adds the job
    return dict(found)


@pytest.mark.parametrize("backend", ["distributed"], indirect=True)
async def test_queries_name_only_metrics_and_labels_that_exist(backend, tmp_path):
    [port] = free_ports(1)
    with Workers(Path(app.__file__), tmp_path, backend.env) as workers:
        await workers.start(PLAIT_HTTP=f"127.0.0.1:{port}")
        # PlaitNoRouter and the scalers take this as the sign of a router, even of an idle one.
        await until(lambda: scrape(port).get("plait_router_lag_seconds"))
        async with Client(**backend.settings) as client:
            run = await client.start(app.graph, {})
            await run.settled(timeout=60)
            await run.signal("approval", True)
            await run.result(timeout=60)
        exported = scrape(port)
    used = re.findall(
        r"(?:by \(([^)]*)\) \((?:rate\()?)?(plait_\w+)(?:\{([^}]*)\})?", "\n".join(QUERIES)
    )
    assert used and {name for _, name, _ in used} <= set(exported)
    for grouping, name, selector in used:
        labels = {*re.findall(r"\w+", grouping), *re.findall(r"(\w+)[=!]", selector)}
        assert labels <= exported[name], name


def test_each_alert_has_a_rule_test_and_a_remedy():
    names = {rule["alert"] for rule in RULES}
    assert {test["name"] for test in documents("prometheus/alerts.test.yml")[0]["tests"]} == names
    assert set(re.findall(r"`(Plait[A-Z]\w+)`", (ROOT / "docs/monitoring.md").read_text())) == names


def test_each_scaler_counts_its_own_role_and_aims_at_its_concurrency():
    workers = {each["metadata"]["name"]: each for each in documents("kubernetes/base/workers.yaml")}
    for name, scaler in SCALERS.items():
        args = workers[name]["spec"]["template"]["spec"]["containers"][0]["args"]
        [role] = set(re.findall(r'role="(\w+)"', scaler["query"]))
        assert {f"--role={role}", f"--concurrency={scaler['threshold']}"} <= set(args)
