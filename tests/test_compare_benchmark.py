"""The side-by-side benchmark still runs. Its speed is not tested."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree


def test_a_tiny_run_gives_a_table_json_and_a_plot_and_leaves_nothing(tmp_path: Path) -> None:
    figures, plot, scratch = tmp_path / "out.json", tmp_path / "out.svg", tmp_path / "scratch"
    scratch.mkdir()
    command = [sys.executable, "-m", "benchmarks.compare", "--systems", "plait-sqlite"]
    command += ["--workloads", "long", "map", "--rounds", "1", "--scale", "0.01"]
    done = subprocess.run(
        [*command, "--json", figures, "--plot", plot],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert "| Plait embedded, SQLite |" in done.stdout
    long, fan = json.loads(figures.read_text())["figures"]
    assert (long["workload"], fan["workload"]) == ("long", "map")
    assert long["stored_bytes"] > 10 * 1000
    assert len(fan["samples"]) == 1
    assert "a map over 10 items of 200 B" in ElementTree.parse(plot).getroot().itertext()
    assert not list(scratch.iterdir())
