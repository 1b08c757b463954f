"""`Context[Deps]` tells a type checker what `ctx.deps` is, and changes nothing at run time."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from plait import Context
from plait.agents import tool
from plait.testing import sandbox
from tests.support.flows import flow_graph
from tests.support.graphs import PATIENCE, single

ROOT = Path(__file__).parents[2]
PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

from pydantic import BaseModel

from plait import Context, Graph
from plait.agents import ScriptedModel, tool

@dataclass
class Deps:
    rate: int

class State(BaseModel):
    total: int = 0

graph = Graph("typed", State)

@graph.tool(heartbeat="30s")
async def typed(state: State, ctx: Context[Deps]) -> None:
    assert_type(ctx.deps.rate, int)
    assert_type(ctx.labels, dict[str, str])
    assert_type(ctx.cancelled, bool)
    ctx.progress(0.5)
    await ScriptedModel("hello")(ctx, "hello")
    bare(state, ctx)
    ctx.deps.rat  # type: ignore[attr-defined]

@graph.compute
def bare(state: State, ctx: Context) -> None:
    assert_type(ctx.deps, Any)

@tool(heartbeat="30s")
def convert(name: str, ctx: Context[Deps]) -> int:
    return ctx.deps.rate

async def test() -> None:
    await typed(State(), Context(deps=Deps(1)))
    await typed(State(), Context(deps="rate"))  # type: ignore[arg-type]
    bare(State(), Context())
"""


def test_mypy_knows_the_type_of_deps(tmp_path):
    """Under --strict, an `ignore` that hides no error is an error too."""
    (program := tmp_path / "typed.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", str(program)]
    env = os.environ | {"MYPYPATH": str(ROOT / "actors")}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@dataclass
class Deps:
    rate: int


@pytest.mark.parametrize(
    "hint",
    [Context[Deps], Context[Deps] | None, Annotated[Context[Deps], "x"], "Context[OnlyForMypy]"],
    ids=str,
)
async def test_a_typed_context_is_recognised_under_any_name(hint):
    seen = []

    def look(context):
        seen.append(context.deps.rate)

    async def go(state, ctx):
        await ctx.call(look)

    look.__annotations__["context"] = hint
    assert not tool(look).parameters.get("properties")
    for graph in (single(look)[0], flow_graph(go)):
        async with sandbox(graph, deps=Deps(7)) as runtime:
            await (await runtime.start(graph)).result(PATIENCE)
    assert seen == [7, 7]
