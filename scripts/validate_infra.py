"""Give each deployment file to its own validator. A validator that is missing is a failure."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from scripts.servers import RABBITMQ, NoServer, native, programs

INFRA = Path("infra")
SOURCES = {
    "docker-compose": "Docker has it as `docker compose`, and conda-forge as docker-compose",
    "kubectl": "conda-forge has it in kubernetes-client",
    "kubernetes-validate": "pip install kubernetes-validate",
    "promtool": "it comes with Prometheus, as in Debian's prometheus",
}
UNCHECKED = """Not checked: the Dockerfile; the dashboard's layout, as against its queries; and the
ScaledObject and PodMonitor kinds, whose schemas are in your cluster. There, use
`kubectl apply --dry-run=server -k infra/kubernetes/keda`."""


class Invalid(Exception):
    pass


def run(program: str, *arguments: str | Path) -> str:
    if not shutil.which(program):
        raise Invalid(f"{program} is not on PATH: {SOURCES[program]}.")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise Invalid(done.stdout + done.stderr)
    return done.stdout


def compose(folder: Path) -> None:
    plugin = shutil.which("docker") and not shutil.which("docker-compose")
    run(*(["docker", "compose"] if plugin else ["docker-compose"]), "config")


def kubernetes(folder: Path) -> None:
    for part in ("upgrade", "base", "keda"):
        built = yaml.safe_load_all(run("kubectl", "kustomize", INFRA / "kubernetes" / part))
        standard = [each for each in built if each["kind"] not in ("ScaledObject", "PodMonitor")]
        (file := folder / f"{part}.yaml").write_text(yaml.safe_dump_all(standard))
        run("kubernetes-validate", "--strict", file)


def alerts(folder: Path) -> None:
    run("promtool", "check", "rules", INFRA / "prometheus/alerts.yml")
    run("promtool", "test", "rules", INFRA / "prometheus/alerts.test.yml")


def dashboard_queries(folder: Path) -> None:
    panels = json.loads((INFRA / "grafana/plait.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"query{n}", "expr": query.replace("$__rate_interval", "1m")}
        for n, query in enumerate(queries)
    ]
    file = folder / "dashboard.yml"
    file.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    run("promtool", "check", "rules", file)


def scaler_queries(folder: Path) -> None:
    """Minute by minute: idle, work but no pod, both, long tools only, and no router."""
    values = {"backlog_steps": "0 7 7 0 stale", "claimed_steps": "0 0 5 5 stale"}
    values["router_lag_seconds"] = "0 0 0 0 stale"
    expected = [[0], [7], [12], [5], []]
    scalers = yaml.safe_load_all((INFRA / "kubernetes/keda/scalers.yaml").read_text())
    queries = [scaler["spec"]["triggers"][0]["metadata"]["query"] for scaler in scalers]
    series = [
        {
            "series": f'plait_{name}{{job="plait", {role}, queue="q{n}", instance="{router}"}}',
            "values": text,
        }
        for name, text in values.items()
        for n, role in enumerate(re.search(r'role="\w+"', query)[0] for query in queries)
        for router in "ab"
    ]
    cases = [
        {"expr": query, "eval_time": f"{minute}m", "exp_samples": [{"value": v} for v in found]}
        for query in queries
        for minute, found in enumerate(expected)
    ]
    file = folder / "scalers.yml"
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": cases}]
    file.write_text(yaml.safe_dump({"tests": tests}))
    run("promtool", "test", "rules", file)


def broker_settings(folder: Path) -> None:
    """RabbitMQ refuses to boot with a setting that it does not know."""

    class Configured(native.RabbitMQ):
        def _environment(self) -> dict[str, str]:
            extra = {"RABBITMQ_CONFIG_FILES": str((INFRA / "rabbitmq").resolve())}
            return super()._environment() | extra

    server = Configured(programs.locate(RABBITMQ))
    try:
        server.start()
        if "plait.conf" not in server.control("status"):
            raise Invalid("RabbitMQ did not read plait.conf.")
    finally:
        server.remove()


def main() -> int:
    failed = False
    for check in (compose, kubernetes, alerts, dashboard_queries, scaler_queries, broker_settings):
        name = check.__name__.replace("_", " ")
        try:
            with tempfile.TemporaryDirectory() as folder:
                check(Path(folder))
            print(f"ok      {name}", flush=True)
        except (Invalid, NoServer) as error:
            print(f"FAILED  {name}\n{error}", flush=True)
            failed = True
    print(UNCHECKED)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
