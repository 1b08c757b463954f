"""An agent's run that the first release left at any commit carries on, with no repeated effect."""

import json
import os
import subprocess
import sys

import pytest

from plait import Runtime
from plait.admin.promises import Promises
from plait.agents import conversation
from plait.audit.records.export import event_line
from plait.cli.stories import read_story
from plait.client.session import session_of
from tests.promises import old_agent, release
from tests.schemas.contract import EVENT, flaws

PARTS = 8


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    env = os.environ | release.unpack(folder / "source")
    subprocess.run([sys.executable, old_agent.__file__, folder], env=env, check=True, timeout=120)
    return folder, json.loads((folder / "record.json").read_text())


@pytest.mark.parametrize("part", range(PARTS))
async def test_it_carries_on_from_every_commit(recorded, part):
    folder, old = recorded
    conversions = 0
    for number, before in list(enumerate(old["copies"], 1))[part::PARTS]:
        graph = old_agent.desk(effects := [])
        async with Runtime(graph, log=f"sqlite:///{folder}/{number}.db") as runtime:
            run = runtime.run("r")
            assert await conversation(run)
            seen = await old_agent.serve_until_done(run)
            events, story = await run.events(), await read_story(session_of(run).store, "r")
        told = [each["content"] for each in seen.state["messages"]]
        assert [*map(gist, told)] == [*map(gist, old["told"])], number
        assert seen.state["files"] == ["its own"]
        once = [name for name, _ in before + effects if name != "wire"]
        assert len(once) == len(set(once)), number
        assert len({key for name, key in before + effects if name == "wire"}) == 1, number
        calls = [each for each in story.entries if each.kind == "call"]
        assert [each.name for each in calls] == [
            n for it in old_agent.CALLS.values() for n, _ in it
        ]
        assert calls[0].arguments == {"amount": 30}, number
        assert {each.state for each in calls} <= {"done", "failed", "dropped"}, number
        promises = Promises()
        assert not [broken for event in events for broken in promises.broken_by(event)], number
        assert not flaws(EVENT, *map(event_line, events))
        converted = [event for event in events if event.type == "conversion"]
        assert len(converted) <= 1
        conversions += len(converted)
    assert conversions


def gist(text):
    """A kill may have left a call for a person to confirm."""
    return text.replace("A person confirmed that this call had its effect. ", "")
