"""The benchmark of adopted agents still runs. Its speed is not tested."""

import subprocess
import sys
from pathlib import Path


def test_a_tiny_run_gives_a_row_for_each_way():
    command = [sys.executable, "-m", "benchmarks.adopted", "--turns", "10", "--rounds", "1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count(", adopted |"), done.stdout.count(", alone |")) == (3, 3)
