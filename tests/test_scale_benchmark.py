"""The scale benchmark still runs, and notices wrong results. Its speed is not tested."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.compare import graphs as compared
from benchmarks.compare.measure import Failed
from benchmarks.compare.sites import Site
from benchmarks.scale import cliffs, fairness, graphs, work
from benchmarks.scale.roles import serve
from scripts.servers import POSTGRES, RABBITMQ


def test_a_tiny_run_gives_figures_and_leaves_no_files(
    tmp_path: Path, postgres_url: str, rabbitmq_url: str
) -> None:
    figures, scratch = tmp_path / "out.json", tmp_path / "scratch"
    scratch.mkdir()
    servers = {POSTGRES.variable: postgres_url, RABBITMQ.variable: rabbitmq_url}
    command = [sys.executable, "-m", "benchmarks.scale", "--only", "overload", "million"]
    done = subprocess.run(
        [*command, "--scale", "0.001", "--rounds", "1", "--json", figures],
        cwd=Path(__file__).parents[1],
        env=os.environ | servers | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    cases = json.loads(figures.read_text())["cases"]
    named = {figure["name"]: figure for case in cases.values() for figure in case["figures"]}
    assert all(name in done.stdout for name in named)
    assert named["throughput against the best"]["at_least"] == 0.8
    assert named["peak memory, router"]["value"] > 10
    assert named["memory over 800 steps"]["value"] > 0
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("kind", work.WORKS, ids=lambda kind: kind.unit)
async def test_work_with_a_wrong_result_gives_no_figure(
    kind: work.Work, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    async def mumble(*_: object) -> dict[str, str]:
        return {"role": "assistant", "content": "hm"}

    async with serve(Site(tmp_path, f"sqlite:///{tmp_path}/log.db", "", "scale")) as service:
        assert await kind.do(service.client, 4) > 0
        monkeypatch.setattr(compared, "text", lambda size: "x" * size)
        monkeypatch.setattr(graphs.Mirror, "complete", mumble)
        with pytest.raises((Failed, ValueError), match=r"appended twice|does not hold"):
            await kind.do(service.client, 4)


async def test_the_cliffs_are_timed_and_their_results_checked(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(cliffs, "LARGE", 100)
    async with serve(Site(tmp_path, f"sqlite:///{tmp_path}/log.db", "", "scale")) as service:
        for kind in cliffs.WORKS:
            assert await kind.do(service.client, 2) > 0
        monkeypatch.setattr(graphs, "text", lambda size: "cut short")
        with pytest.raises(Failed, match="does not hold the draft"):
            await cliffs.small_states(service.client, 2)


async def test_fairness_is_counted_in_the_steps_of_the_burst(tmp_path: Path) -> None:
    site = Site(tmp_path, f"sqlite:///{tmp_path}/log.db", "", "scale")
    waited, left = await fairness.behind_a_burst(site, 200)
    assert 0 < waited < left <= 200 * fairness.STEPS
    assert await fairness.throughput(replace(site, namespace="other"), 4, 2) > 0
