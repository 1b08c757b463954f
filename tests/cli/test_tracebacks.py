"""Tracebacks in `plait run`, `plait show` and the worker's log, and `plait run --pdb`."""

import json
import logging

import pytest
import structlog

from plait import diagnostics
from tests.support.shell import Shell

APP = r"""
import os
from pydantic import BaseModel, create_model, field_validator
from plait import END, START, Graph

class State(BaseModel):
    n: int = 1

    @field_validator("n")
    @classmethod
    def fits(cls, n):
        if os.environ.get("STRICT"):
            deep()
        return n

def deep():
    local = "in-" + "frame"
    raise OSError("\x1b[2Jgone")

def single(name, kind, **options):
    graph = Graph(name, State)
    graph.chain(START, getattr(graph, kind)(lambda: deep(), name="work", **options), END)
    return graph

fails = single("fails", "compute")
doubts = single("doubts", "tool")
parent = Graph("parent", State)
parent.chain(START, parent.child("inner", doubts), END)
routes = Graph("routes", State)
routes.edge(START, routes.wait("gate"), when=lambda s: deep())
routes.edge(START, END)
routes.edge("gate", END)
stalls = Graph("stalls", State)
stalls.chain(START, stalls.wait("gate"), END)
late = Graph("late", State)
late.compute(lambda: os.environ.update(STRICT="1"), name="tighten")
late.chain(START, "tighten", late.compute(lambda s: None, name="read"), END)
above = Graph("above", create_model("Empty"))
above.chain(START, above.child("inner", late), END)
"""
FRAME = "in deep\n"


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    return shell


@pytest.mark.parametrize(
    ("graph", "exits"), [("fails", 1), ("routes", 1), ("parent", 3), ("stalls", 2), ("above", 2)]
)
def test_run_prints_it_once_and_debugs_at_the_exception(shell, graph, exits):
    if graph == "stalls":
        shell("plait run app.py:stalls --id r")
        shell.env["STRICT"] = "1"
    done = shell(f"plait run app.py:{graph} --id r --pdb", exits=exits, stdin="p local\nq\n")
    printed, debugged = done.stdout.split("(Pdb)", 1)
    assert printed.count("Traceback (most recent call last):\n") == printed.count(FRAME) == 1
    assert "\x1b" not in done.stdout + done.stderr
    assert "in-frame" in debugged and "in-frame" not in printed + done.stderr
    if graph != "stalls":  # this code refused the run before it logged anything
        plain, full = shell("plait show r").stdout, shell("plait show r --full").stdout
        assert "--full" in plain and FRAME not in plain
        assert full.count(FRAME) == 1 and "OSError: \\x1b[2Jgone" in full


def test_json_stays_whole_and_an_old_exception_cannot_be_debugged(shell):
    done = shell("plait run app.py:doubts --id r --json --pdb", exits=3, stdin="p local\n")
    assert FRAME in json.loads(done.stdout)["doubts"][0]["traceback"]
    assert "in-frame" in done.stderr
    again = shell("plait run app.py:doubts --id r --pdb", exits=3)
    assert FRAME in again.stdout and "no exception in this process" in again.stderr


@pytest.mark.parametrize("as_json", [True, False])
def test_a_log_line_has_it_in_both_forms(capsys, as_json):
    text = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nOSError: \x1b[2J\n'
    diagnostics.configure(logging.INFO, json=as_json)
    try:
        diagnostics.logger().warning("attempt ended", run="r", traceback=text)
    finally:
        structlog.reset_defaults()
    said = capsys.readouterr().err
    assert "\x1b[2J" not in said
    if as_json:
        assert json.loads(said)["traceback"] == text
    else:
        assert said.endswith('\n      File "a.py", line 1, in f\n    OSError: \\x1b[2J\n')
