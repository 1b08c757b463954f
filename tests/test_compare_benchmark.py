"""The side-by-side benchmark still runs. Its speed is not tested."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.compare.measure import Sample
from benchmarks.compare.options import parse
from benchmarks.compare.results import Results
from benchmarks.compare.tables import markdown


def test_a_tiny_run_gives_a_table_json_and_a_plot_and_leaves_nothing(tmp_path: Path) -> None:
    figures, plot, scratch = tmp_path / "out.json", tmp_path / "out.svg", tmp_path / "scratch"
    scratch.mkdir()
    command = [sys.executable, "-m", "benchmarks.compare", "--systems", "plait-sqlite"]
    command += ["--workloads", "long", "map", "agent", "--rounds", "1", "--scale", "0.01"]
    done = subprocess.run(
        [*command, "--json", figures, "--plot", plot],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert "| Plait embedded, SQLite |" in done.stdout
    long, fan, agent = json.loads(figures.read_text())["figures"]
    assert [each["workload"] for each in (long, fan, agent)] == ["long", "map", "agent"]
    assert long["stored_bytes"] > 10 * 1000
    assert len(fan["samples"]) == 1
    assert "a map over 10 items of 200 B" in ElementTree.parse(plot).getroot().itertext()
    assert not list(scratch.iterdir())


def test_a_ratio_is_the_median_of_each_rounds_own_against_its_best_peer(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setattr(sys, "argv", ["compare", "--headline", "--workloads", "agent"])
    options = parse()
    results = Results(options.systems, options.workloads, options.cells, {})
    rates = {
        "plait-sqlite": (100, 300, 80),
        "langgraph-sqlite": (50, 10, 80),
        "langgraph-delta-sqlite": (20, 100, 40),
    }
    assert options.cells == {(name, "agent") for name in rates}
    for name, rounds in rates.items():
        results.samples[name, "agent"] = [Sample(rate, 0) for rate in rounds]

    assert "100 turns | 2.00 | 1.00 to 3.00 | 2 |" in markdown(results)

    results.failures["langgraph-sqlite", "agent"] = "a process failed"
    assert "Times the best peer" not in markdown(results)
