import contextlib
import json
import os
import subprocess
import time
from pathlib import Path
from typing import TypedDict

import psutil
import pytest

from plait import END, NOT_DONE, START, Context, Graph, InvalidSetting
from plait.testing import crashtest
from tests.support.shell import Shell

EXAMPLES = Path(__file__).parents[2] / "examples"
LEDGER = Path("ledger")


class State(TypedDict, total=False):
    pid: int
    attempt: int


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ledger() -> list[str]:
    return LEDGER.read_text().split() if LEDGER.exists() else []


def pay(state: State, ctx: Context):
    with LEDGER.open("a") as file:
        print(ctx.key, file=file)


def one_step(kind: str, body=pay, reconcile=None, **options) -> Graph:
    graph = Graph("one", State)
    node = getattr(graph, kind)(body, **options)
    if reconcile:
        node.reconcile(reconcile)
    graph.chain(START, node, END)
    return graph


def failed_at(report) -> list[str]:
    return [f"{trial.boundary.when} {trial.boundary.kind}" for trial in report.failures]


@pytest.mark.parametrize(
    ("graph", "effects"),
    [
        pytest.param(one_step("tool", idempotent=True), ledger, id="falsely idempotent"),
        pytest.param(one_step("model"), lambda: {"paid": ledger()}, id="hidden in a model"),
        pytest.param(one_step("tool", reconcile=lambda: NOT_DONE), ledger, id="wrong reconcile"),
        pytest.param(one_step("tool", reconcile=lambda: NOT_DONE), None, id="that, with no probe"),
    ],
)
def test_a_repeated_effect_fails_just_where_it_is_done_but_not_logged(graph, effects):
    report = crashtest(graph, effects=effects)
    assert not report
    assert failed_at(report) == ["after body", "before outcome", "before shared outcome+decision"]
    with pytest.raises(AssertionError, match=r"after body of pay \[1\]: .*(repeated|twice)"):
        report.check()


def test_a_reconcile_that_finds_what_never_happened_loses_an_effect():
    report = crashtest(one_step("tool", reconcile=lambda: {}), effects=lambda: len(ledger()))
    assert failed_at(report) == ["after claim", "before body", "after shared decision+claim"]
    assert "an effect was lost" in repr(report)


def test_a_tool_that_needs_a_person_is_named_and_passes(monkeypatch):
    monkeypatch.setenv("PLAIT_LOG", "sqlite:///mine.db")
    report = crashtest(one_step("tool"), effects=ledger)
    assert report.ok
    assert report.needs_person == ["pay"]
    in_doubt = [trial.effects["effects"] for trial in report.trials if trial.needs_person]
    assert in_doubt == [0, 0, 1, 1, 0, 1]
    assert os.listdir() == ["ledger"]


def test_a_kill_falls_on_each_side_of_a_commit_of_outcome_decision_and_claim():
    graph = Graph("two", State)
    graph.chain(START, graph.tool(pay, name="first"), graph.tool(pay, name="second"), END)
    report = crashtest(graph, effects=ledger)
    assert report.ok
    # Before it, not even the first's outcome is logged. After it, the second's claim is as well.
    assert [
        (str(trial.boundary), trial.needs_person, trial.tool_calls)
        for trial in report.trials
        if trial.boundary.kind == "shared outcome+decision+claim"
    ] == [
        ("before shared outcome+decision+claim of first [1]", ["first"], {"first": 1}),
        ("after shared outcome+decision+claim of first [1]", ["second"], {"first": 1}),
    ]
    # With commits apart, a kill after that outcome leaves nothing in doubt.
    verdicts = {str(trial.boundary): trial.verdict for trial in report.trials}
    assert verdicts["after outcome of first [1]"] == "same"


def test_a_differing_state_fails_unless_it_varies_anyway_or_is_ignored():
    def think(state: State, ctx: Context):
        return {"pid": ctx.deps, "attempt": ctx.attempt}

    report = crashtest(one_step("model", think), deps=os.getpid)
    assert report.varying == ["pid"]
    problems = {problem for trial in report.failures for problem in trial.problems}
    assert problems == {"the state differs: attempt is 2, not 1"}
    assert crashtest(one_step("model", think), deps=os.getpid, ignore=["attempt"])


def test_a_sleep_is_skipped_and_an_unanswered_wait_is_the_end():
    graph = Graph("parked", State)
    graph.chain(
        START,
        graph.sleep("nap", "3d"),
        graph.wait("ask", into="pid", timeout="1h", on_timeout=END),
        END,
    )
    report = crashtest(graph)
    assert (report.ok, report.status) == (True, "waiting")
    assert "ended waiting at ask" in str(report)


def test_a_trial_that_hangs_fails_and_leaves_no_process():
    def hang(state: State, ctx: Context):
        Path("pid").write_text(str(subprocess.Popen(["sleep", "100"]).pid))
        time.sleep(100)

    before = psutil.Process().children()
    with pytest.raises(InvalidSetting, match="had not settled after 2 s"):
        crashtest(one_step("tool", hang), timeout=2)
    assert psutil.Process().children() == before
    with contextlib.suppress(psutil.NoSuchProcess):
        sleeper, end = psutil.Process(int(Path("pid").read_text())), time.monotonic() + 30
        while sleeper.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < end


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"answers": {"nope": 1}}, "no wait 'nope'"),
        ({"ignore": ["nope"]}, "no field 'nope'"),
        ({"effects": lambda: None}, "must return a list"),
        ({"effects": lambda: min(len(ledger()), 1)}, "Two runs without a crash differ"),
        ({"fork": False}, "top level of a module"),
    ],
)
def test_what_cannot_be_tested_is_refused_with_its_cause(options, cause):
    with pytest.raises(InvalidSetting, match=cause):
        crashtest(one_step("tool"), **options)


def test_a_fresh_interpreter_is_killed_and_resumed_too():
    class Enough(Exception):
        pass

    def after_one_trial(report):
        if report.trials:
            raise Enough(report.trials[0].verdict)

    app = EXAMPLES / "control.py"
    with pytest.raises(Enough, match="same"):
        crashtest(app, {"amount": 1}, fork=False, progress=after_one_trial)


def test_the_refund_example_passes(tmp_path):
    done = Shell(tmp_path)(
        f"""plait crashtest {EXAMPLES / "refund.py"} --input '{{"ticket": "T-1"}}' """
        "--answer approval=true --effects payments --json"
    )
    report = json.loads(done.stdout)
    assert "really run" in done.stderr
    assert {trial["verdict"] for trial in report["trials"]} == {"same"}
    assert {"reconcile found it", "reconcile, ran again"} < {
        t["recovery"] for t in report["trials"]
    }
    assert len(Path("ledger.jsonl").read_text().splitlines()) == report["boundaries"] + 2


def test_the_command_exits_1_on_a_repeated_effect(tmp_path):
    shell = Shell(tmp_path)
    shell.write(
        "app.py",
        """
        import os, typing, plait
        graph = plait.Graph("g", typing.TypedDict("S", {}))
        mail = graph.tool(lambda: os.mkdir(f"mail-{os.getpid()}"), name="mail", idempotent=True)
        graph.chain(plait.START, mail, plait.END)
        """,
    )
    assert "was repeated" in shell("plait crashtest app.py --effects os:listdir", exits=1).stdout
