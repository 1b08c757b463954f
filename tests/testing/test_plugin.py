"""The pytest plugin, in a project of a user's."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
[PLUGIN] = PROJECT["entry-points"]["pytest11"].values()
TESTS = """
import asyncio, sys
import pytest

def test_start_up_is_light():
    assert not {"plait", "pydantic"} & sys.modules.keys()

async def naps(sandbox):
    from typing import TypedDict
    from plait import END, START, Graph

    graph = Graph("naps", TypedDict("State", {}))
    graph.chain(START, graph.sleep("nap", "72h"), END)
    async with sandbox(graph) as rt:
        run = await rt.start(graph)
        await rt.skip("72h")
        assert (await run.snapshot()).status == "completed"

def test_crashtest(plait_crashtest):
    assert plait_crashtest is sys.modules["plait.testing"].crashtest
"""
PLAIN = """
def test_naps(plait_sandbox, tmp_path):
    asyncio.run(naps(plait_sandbox))
    assert list(tmp_path.glob("*/plait.db"))
"""
ASYNC = """
@pytest.mark.asyncio
async def test_naps(plait_sandbox):
    await naps(plait_sandbox)
"""


@pytest.mark.parametrize("with_asyncio", [False, True])
def test_the_fixtures(pytester, monkeypatch, with_asyncio):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(TESTS + (ASYNC if with_asyncio else PLAIN))
    others = ["-p", "pytest_asyncio.plugin"] if with_asyncio else []
    pytester.runpytest_subprocess("-p", PLUGIN, *others).assert_outcomes(passed=3)


def test_importing_it_is_light():
    code = "import sys, plait.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pytest", "typer", "aio_pika", "asyncpg", "plait.agents"} & set(loaded)
