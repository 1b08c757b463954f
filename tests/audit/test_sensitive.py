"""A marker is planted in a sensitive field, and looked for in all that is made for others."""

import asyncio
import json
from urllib.request import ProxyHandler, build_opener

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from plait import InvalidSetting, Runtime, diagnostics
from plait.apps import load_app
from plait.audit.site.site import publishing
from plait.cli.probes import serve_probes
from plait.graph.tracebacks import format_traceback
from plait.testing import crashtest
from plait.testing.crash.report import Boundary, CrashTrial, Report
from tests.audit.test_publish import everything
from tests.support.graphs import PATIENCE
from tests.support.shell import Shell

MARKER = "731942"
APP = """
import os
from pathlib import Path
from typing import Annotated
from pydantic import BaseModel, field_validator
from plait import END, START, Fail, Graph, sensitive

class Plain(BaseModel):
    copy_of: int = 0

class Offer(BaseModel):
    how: str = ""
    salary: Annotated[int, sensitive] = 731942
    by_salary: dict[str, str] = {}
    note: str = ""

    @field_validator("note")
    @classmethod
    def no_digits(cls, note):
        if note.isdigit():
            raise ValueError(f"{note} is a number")
        return note

def refuse(value):
    try:
        int(f"{value}x")
    except ValueError as error:
        raise KeyError(f"first line\\n{value}: {731942}") from error

child = Graph("child", Plain)
child.chain(START, child.compute(lambda s: refuse(s.copy_of), name="sum", attempts=1), END)

graph = Graph("offer", Offer)

@graph.tool
def work(s: Offer):
    if s.how == "doubt":
        refuse(s.salary)
    if s.how == "fail":
        raise Fail(str(s.salary))
    if s.how == "validator":
        return {"note": str(s.salary)}
    if s.how == "type":
        return {"salary": f"{s.salary} a year"}
    return {"by_salary": {str(s.salary): str(s.salary)}}

def goes_on(s):
    return refuse(s.salary) if s.how == "edge" or os.environ.get("CHANGED") else s.how == "child"

graph.child("inner", child, input=lambda s: {"copy_of": s.salary})
graph.wait("ask", ask=lambda s: refuse(s.salary) if s.how == "ask" else s.salary)
graph.edge(START, work)
graph.edge(work, "inner", when=goes_on)
graph.edge(work, "ask")
graph.edge("inner", END)
graph.edge("ask", END)

crashes = Graph("crashes", Offer)

@crashes.tool(idempotent=True)
def bump(s: Offer, ctx):
    with open("paid", "a") as file:
        file.write("x")
    return {"note": f"{s.salary}-{ctx.attempt}", "by_salary": {str(s.salary): ctx.key}}

def balance():
    return 731942 * len(Path("paid").read_text()) if Path("paid").exists() else 0

crashes.edge(START, bump)
crashes.edge(bump, END, when=lambda s: refuse(s.salary))
crashes.edge(bump, END)
"""
WAYS = ["doubt", "fail", "validator", "type", "edge", "ask", "child", "parked"]


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.write("offers.py", APP)
    return shell


async def test_the_marker_is_in_nothing_that_is_made_for_others(shell, monkeypatch, capsys):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    graph = load_app(f"{shell.folder}/offers.py:graph").main
    runtime = Runtime(graph, log=f"sqlite:///{shell.folder}/plait.db")
    async with serve_probes("0", runtime, asyncio.Event()) as port, runtime:
        for how in WAYS:
            run = await runtime.start(graph, {"how": how}, id=how)
            found = await run.settled(PATIENCE)
            assert MARKER in str([found.error, found.doubts, found.waits])
        url, opener = f"http://127.0.0.1:{port}/metrics", build_opener(ProxyHandler({}))
        metrics = await asyncio.to_thread(lambda: opener.open(url).read().decode())
    log = capsys.readouterr().err

    def printed(line, exits=0):
        done = shell(line, exits=exits)
        return done.stdout + done.stderr

    crash = shell("plait crashtest offers.py:crashes --effects balance --json", exits=1)
    shell.write("report.json", crash.stdout)
    shell("plait publish --crashtest report.json -o reports")
    shell(f"plait publish {' '.join(WAYS)} -o site")
    shell.env["CHANGED"] = "1"
    against = "plait replay --against offers.py:graph"
    # Each output, and something that it still has to say.
    outputs = [
        (log, "in refuse\\nKeyError"),
        (metrics, 'node="work"'),
        ("".join(span.to_json() for span in spans.get_finished_spans()), "execute_tool work"),
        (crash.stdout, "an effect was repeated"),
        (crash.stderr, "the state differs: note"),
        (everything(shell.folder / "reports"), "Crash test of crashes"),
        (everything(shell.folder / "site"), "marked sensitive"),
        (printed("plait diff parked@1 parked"), "+ by_salary"),
        (printed("plait diff parked child::2 --json"), '"field": "copy_of"'),
        (printed(against, 1), "differs at event"),
        (printed(f"{against} parked --json", 1), '"salary"'),
    ]
    for text, kept in outputs:
        assert kept in text
        assert MARKER not in text, kept
    assert MARKER in printed("plait diff parked@1 parked --full")


def test_a_crash_test_that_cannot_be_made_quotes_nothing(shell, monkeypatch):
    monkeypatch.chdir(shell.folder)
    with pytest.raises(InvalidSetting, match="ValueError in <lambda>") as refusal:
        crashtest(shell.folder / "offers.py:crashes", setup=lambda: int(f"{MARKER}x"))
    assert MARKER not in str(refusal.value)


@pytest.mark.parametrize("says", [{}, {"sensitive": False}])
def test_a_report_is_published_whole_only_if_it_says_that_it_may_be(tmp_path, says):
    trial = CrashTrial(
        Boundary("after", "body", "", "1", "pay"), "failed", "", {}, {}, [], [MARKER]
    )
    report = Report("g", "failed", {}, {}, [], [MARKER], 1, [trial]).as_json()
    del report["sensitive"]
    (tmp_path / "report.json").write_text(json.dumps(report | says))
    with publishing(tmp_path / "site") as site:
        site.add_crashtest(tmp_path / "report.json")
    assert (MARKER in everything(tmp_path / "site")) == bool(says)


def test_a_withheld_log_line_keeps_the_frames_of_a_group(capsys):
    def inner():
        raise KeyError(731942)

    try:
        try:
            inner()
        except KeyError as error:
            error.add_note(MARKER)
            raise ExceptionGroup(MARKER, [error]) from None
    except ExceptionGroup as group:
        with diagnostics.withholding():
            text = format_traceback(group)
            diagnostics.logger().warning("failed", run="r", error=MARKER, traceback=text)
            diagnostics.logger().error("a task failed", exc_info=group)
    diagnostics.logger().warning("failed", run="r", error=MARKER)
    *withheld, after = capsys.readouterr().err.splitlines()
    assert [(MARKER in line, "in inner\\nKeyError" in line) for line in withheld] == [
        (False, True)
    ] * 2
    assert MARKER in after
