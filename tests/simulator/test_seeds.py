import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulator.simulation import simulate


@pytest.mark.parametrize("first", range(0, 240, 40))
def test_the_promises_hold(first):
    for seed in range(first, first + 40):
        assert not simulate(seed).faults, f"scripts/simulate --seed {seed} tells the story"


@pytest.mark.parametrize("seed", [755, 900, 1093, 1277, 1506, 2008, 4321, 8821])
def test_seeds_that_are_known_to_be_hard(seed):
    assert not simulate(seed).faults


def test_some_seeds_hold_work_back():
    assert all(simulate(seed).mishaps["released"] for seed in (4, 9, 14))


def test_a_seed_gives_the_same_log_in_any_process():
    code = (
        "from tests.simulator.simulation import *; print([simulate(s).digest for s in range(20)])"
    )
    elsewhere = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
        check=True,
    )
    digests = [simulate(seed).digest for seed in reversed(range(20))][::-1]
    assert elsewhere.stdout.strip() == str(digests)
    assert len(set(digests)) == 20
