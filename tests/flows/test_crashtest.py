"""The crash test, on flows."""

import asyncio
import os
import time
import uuid
from pathlib import Path

import pytest

from plait.testing import crashtest
from plait.testing.crash.compare import Baseline, Ending
from plait.testing.crash.report import Boundary
from tests.support.flows import flow_graph

LEDGER = Path("ledger")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ledger() -> list[str]:
    return LEDGER.read_text().split() if LEDGER.exists() else []


async def pay(amount: int) -> int:
    with LEDGER.open("a") as file:
        print(amount, file=file)
    return amount + 100


def test_every_boundary_of_calls_with_random_ids_is_reached_and_doubts_are_settled():
    async def plan() -> list[str]:
        return [uuid.uuid4().hex for _ in range(3)]

    async def refund(state, ctx):
        *asked, paying = await ctx.call(plan, kind="model")
        amounts = await asyncio.gather(
            *(ctx.ask("amount", n, answer=int, id=id) for n, id in enumerate(asked))
        )
        receipt = await ctx.call(pay, {"amount": amounts[0] - amounts[1]}, id=paying)
        return {"out": {"receipt": receipt, "id": paying}}

    report = crashtest(flow_graph(refund), answers=[("amount", 7), ("amount", 2)], effects=ledger)
    report.check()
    assert (report.status, report.varying, report.warnings) == ("completed", ["out.id"], [])
    assert set(ledger()) == {"5"}
    assert all(trial.effects == {"effects": 1} for trial in report.trials)
    trials = {str(trial.boundary): trial for trial in report.trials}
    assert trials["after calls #2 of refund [1]"].verdict == "same"
    for moment in "after claim", "before body", "after body", "before outcome":
        trial = trials[f"{moment} of pay [1~pay#1]"]
        assert (trial.verdict, trial.recovery) == ("needs_person", "in doubt, resolved")
    assert trials["after outcome of pay [1~pay#1]"].verdict == "same"


def test_a_flow_that_differs_between_processes_fails_with_both_calls():
    async def fickle(state, ctx):
        await ctx.call(pay, {"amount": os.getpid()})

    report = crashtest(flow_graph(fickle), effects=ledger)
    problems = {str(trial.boundary): trial.problems for trial in report.failures}
    for boundary in "after calls of fickle [1]", "after body of pay [1~1]":
        assert any(
            "diverged from its log: step 1~1 is pay(amount=" in p for p in problems[boundary]
        )


@pytest.mark.parametrize("write", [int, lambda at: time.strftime("%FT%TZ", time.gmtime(at))])
def test_clock_readings_may_differ_though_the_clean_runs_agree_but_other_times_may_not(write):
    def problems(clean: float, crashed: float) -> list[str]:
        first, trial = (Ending(killed=True, state={"at": write(at)}) for at in (clean, crashed))
        baseline = Baseline(first, first, (), True, False, began=now - 30)
        return baseline.judge(Boundary("after", "body", "", "1", "pay"), trial).problems

    now = time.time()
    assert not problems(now - 20, now)
    assert problems(now - 20, now - 3600)
    assert problems(now + 3600, now + 3620)
