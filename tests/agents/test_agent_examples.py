"""The paths of the agent examples that their scripts do not take."""

import runpy
from pathlib import Path

import pytest

from tests.support.agents import asks
from tests.support.graphs import PATIENCE, serve, settle

pytestmark = pytest.mark.parametrize("backend", ["embedded"], indirect=True)
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def with_the_stand_in(tmp_path: Path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENT_MODEL", raising=False)


async def test_someone_is_paged_if_the_email_fails(backend, tmp_path: Path):
    (tmp_path / "outbox.jsonl").mkdir()
    graph = runpy.run_path(str(EXAMPLES / "support_agent.py"))["graph"]
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph, {"prompt": "A-7 is damaged."})
        assert "refunded in full" in snapshot.state["messages"][2]["content"]
        await run.signal("approval", True, roles=["finance"])
        assert (await run.settled(PATIENCE)).status == "in_doubt"
    assert "email is in doubt" in (tmp_path / "pager.jsonl").read_text()
    assert len((tmp_path / "payments.jsonl").read_text().splitlines()) == 1


async def test_a_rejected_draft_is_written_again(backend, tmp_path: Path):
    graph = runpy.run_path(str(EXAMPLES / "research_agent.py"))["graph"]
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph, {"topic": "Doubt"})
        await run.signal("review", {"approve": False, "reason": "Shorter."})
        [wait] = (await asks(run, "review")).waits
        assert not list(tmp_path.glob("report-*"))
        await run.signal("review", {"approve": True}, step=wait.step)
        state = await run.result(PATIENCE)
    assert len(state.findings) == 2
    assert "Shorter." in (tmp_path / state.published).read_text()
