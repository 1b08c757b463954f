"""The results as Markdown."""

from .results import Results
from .systems import System
from .workloads import STORAGE_WORKLOAD, Workload


def markdown(results: Results) -> str:
    setup = ", ".join(f"{name} {value}" for name, value in results.setup.items())
    parts = [_rates(results), _ratios(results), f"Medians, with {setup}."]
    return "\n\n".join(filter(None, parts))


def _rates(results: Results) -> str:
    weighed = [workload for workload in results.workloads if workload.name == STORAGE_WORKLOAD]
    head = ["Steps a second", *(workload.title for workload in results.workloads)]
    head += [f"MB stored by {workload.steps:,} steps" for workload in weighed]
    rows = []
    for system in results.systems:
        rates = [results.rate(system, workload) for workload in results.workloads]
        sizes = [results.stored(system, workload) for workload in weighed]
        cells = ["failed" if rate is None else f"{rate:,.0f}" for rate in rates]
        cells += ["failed" if size is None else f"{size / 1e6:,.2f}" for size in sizes]
        rows.append([system.title, *cells])
    return _table(head, rows)


def _ratios(results: Results) -> str:
    rows = [
        [system.title, *(_ratio(results, system, workload) for workload in results.workloads)]
        for system in results.systems
        if any(results.ratio(system, workload) for workload in results.workloads)
    ]
    head = ["Times the best peer", *(workload.title for workload in results.workloads)]
    return _table(head, rows) if rows else ""


def _ratio(results: Results, system: System, workload: Workload) -> str:
    ratio, target = results.ratio(system, workload), system.targets.get(workload.name)
    if ratio is None:
        return "failed"
    if target is None:
        return f"{ratio:.2f}"
    return f"{ratio:.2f} (target {target:g}{'' if ratio >= target else ', missed'})"


def _table(head: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
