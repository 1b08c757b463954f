"""Keyed waits and `on_wait`, through the command line, HTTP, the trace and the crash test."""

from pathlib import Path

from plait import Runtime
from plait.testing import crashtest
from tests.runtime.test_keyed_waits import above, scanning
from tests.support.api import at, serving
from tests.support.graphs import PATIENCE
from tests.support.shell import Shell

APP = """
    from typing import Annotated, TypedDict
    from plait import END, START, Graph, append

    class State(TypedDict, total=False):
        texts: Annotated[list[str], append]

    graph = Graph("scan", State)
    graph.wait("ocr", into="texts", item=True, key=lambda s, doc: doc)
    graph.map(START, over=lambda s: ["a", "b"], to="ocr", join=END, concurrency=1)
    graph.edge("ocr", END)
    graph.on_wait(lambda: None, name="tell")
"""


def test_the_command_line_sends_keys_and_the_trace_explains_them(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    assert "waits for the key 'a'" in shell("plait run app.py --id r").stdout
    assert shell.json("""plait signal r ocr '"B"' --key b --by vendor""")["unread"][0]["key"] == "b"
    shell("""plait signal r ocr '"A"' --key a""")
    assert shell.json("plait run app.py --id r")["state"] == {"texts": ["A", "B"]}
    trace = shell("plait show r").stdout
    for words in (
        'a signal came for ocr with the key "b" by vendor',
        "went to step 1.1.1",
        "answered by vendor",
        "on_wait is to hear of ocr, at step 1.0.1",
    ):
        assert words in trace
    shell("plait replay r --against app.py")


async def test_a_webhook_needs_only_the_run_and_the_key(tmp_path):
    settings, graph = {"log": f"sqlite:///{tmp_path / 'plait.db'}"}, above(scanning(), "top")
    async with Runtime(graph, **settings) as runtime, serving(settings) as api:
        assert (await api.settled("top", "r"))["waits"][0]["key"] == "a"
        await api.post(at("r", "signal"), 422, name="ocr", value="A")
        for _ in range(2):
            await api.post(at("r", "signal"), name="ocr", value="A", key="a")
        assert (await runtime.run("r").result(PATIENCE)).texts == ["A"]


def test_a_childs_question_is_told_whatever_the_moment_of_a_kill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = above(scanning(), "top")
    graph.on_wait(lambda state, ctx: Path(f"{ctx.key}.sent").touch(), name="tell")
    report = crashtest(graph, answers=[("ocr", "A")], effects=lambda: [*Path().glob("*.sent")])
    report.check()
    assert all(trial.effects == {"effects": 1} for trial in report.trials)
    assert any("notice" in str(trial.boundary) for trial in report.trials)
    assert not [str(trial.boundary) for trial in report.trials if trial.verdict != "same"]
