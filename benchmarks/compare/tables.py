"""The results as Markdown."""

from collections.abc import Callable
from statistics import median

from .results import Results
from .systems import System
from .workloads import STORAGE_WORKLOAD, Workload


def markdown(results: Results) -> str:
    setup = ", ".join(f"{name} {value}" for name, value in results.setup.items())
    parts = [_rates(results), _ratios(results), f"Medians, with {setup}."]
    return "\n\n".join(filter(None, parts))


def _rates(results: Results) -> str:
    weighed = [workload for workload in results.workloads if workload.name == STORAGE_WORKLOAD]
    head = [
        "Steps, or an agent's turns, a second",
        *(workload.title for workload in results.workloads),
    ]
    head += [f"MB stored by {workload.steps:,} steps" for workload in weighed]
    rows = []
    for system in results.systems:
        cells = [_cell(results, system, workload, results.rate) for workload in results.workloads]
        cells += [_cell(results, system, each, results.stored, 1e6, 2) for each in weighed]
        rows.append([system.title, *cells])
    return _table(head, rows)


def _cell(
    results: Results,
    system: System,
    workload: Workload,
    figure: Callable[[System, Workload], float | None],
    unit: float = 1,
    digits: int = 0,
) -> str:
    if not results.covers(system, workload):
        return ""
    value = figure(system, workload)
    return "failed" if value is None else f"{value / unit:,.{digits}f}"


def _ratios(results: Results) -> str:
    rows = [
        _ratio(results, system, workload)
        for system in results.systems
        for workload in results.workloads
        if results.ratios(system, workload)
    ]
    return _table(["Times the best peer", "Median", "Range", "Target"], rows) if rows else ""


def _ratio(results: Results, system: System, workload: Workload) -> list[str]:
    ratios, target = results.ratios(system, workload), system.targets.get(workload.name)
    ratio = median(ratios)
    return [
        f"{system.title}: {workload.title}",
        f"{ratio:.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        "" if target is None else f"{target:g}{'' if ratio >= target else ', missed'}",
    ]


def _table(head: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
