"""McpTools against real server processes."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from plait import Context, Fail, InvalidGraph, InvalidSetting, Retry, Runtime, Unavailable
from plait.agents import McpToolError, McpTools, ScriptedModel, agent
from tests.support.graphs import reaches
from tests.support.waiting import until, wait_for

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_bank.py"))]
SECRET = "hunter2-s3cret"


class Bank:
    def __init__(self, journal: Path) -> None:
        self.journal, self.url, self.made = journal, None, []
        self.env = {"JOURNAL": str(journal), "TOKEN": SECRET}
        journal.touch()

    def notes(self, having: str) -> list[dict]:
        lines = self.journal.read_text().split("\n")[:-1]
        return [note for note in map(json.loads, lines) if having in note]

    def alive(self) -> set[int]:
        return {note["pid"] for note in self.notes("pid") if psutil.pid_exists(note["pid"])}

    def tools(self, token=SECRET, **options) -> McpTools:
        how = {"headers": {"Authorization": f"Bearer {token}"}} if self.url else {"env": self.env}
        self.made.append(McpTools(self.url or COMMAND, **how, **options))
        return self.made[-1]


@pytest.fixture
def bank(request, tmp_path):
    bank, process = Bank(tmp_path / "journal"), None
    try:
        if getattr(request, "param", None) == "http":
            process = subprocess.Popen([*COMMAND, "http"], env=os.environ | bank.env)
            port = wait_for(lambda: bank.notes("port"))[0]["port"]
            bank.url = f"http://127.0.0.1:{port}/mcp?key={SECRET}"
        yield bank
    finally:
        for tools in bank.made:
            tools.close()
        if process:
            process.kill()
            process.wait()
    assert not bank.alive()


both = pytest.mark.parametrize("bank", ["stdio", "http"], indirect=True)
http = pytest.mark.parametrize("bank", ["http"], indirect=True)


def runtime_of(graph, tmp_path):
    return Runtime(graph, log=f"sqlite:///{tmp_path / 'plait.db'}")


def test_every_page_is_listed_with_safe_names_and_only_our_policy(bank):
    tools = bank.tools(prefix="bank_", attempts=2, policy={"pay": {"attempts": 7}})
    assert not bank.notes("pid")
    pay, *others = tools
    assert (pay.name, pay.policy) == ("bank_pay", {"timeout": "5m", "attempts": 7})
    assert len({each.name for each in others}) == 5
    assert all(each.policy == {"timeout": "5m", "attempts": 2} for each in others)
    assert not bank.alive()


@http
def test_a_name_that_the_server_lacks_is_an_error(bank):
    for options in ({"policy": {"pya": {"approval": True}}}, {"only": ["pya"]}):
        with pytest.raises(InvalidGraph, match=r"names 'pya'.*It has: 'pay'"):
            list(bank.tools(**options))


@both
async def test_a_server_killed_in_mid_call_leaves_the_call_in_doubt(bank, tmp_path):
    model = ScriptedModel([("pay", {"amount": 5}), ("hang", {}), "Done"])
    graph = agent("teller", model, tools=[bank.tools(only=["pay", "hang"])])
    async with runtime_of(graph, tmp_path) as runtime:
        run = await runtime.start(graph, {"prompt": "Go"})
        paid, hung = await until(lambda: len(bank.notes("call")) == 2 and bank.notes("call"))
        assert paid["pid"] == hung["pid"]
        [report] = (await reaches(run, lambda s: s.progress)).progress
        assert (report.value["progress"], report.value["total"]) == (1, 4)
        assert report.value["message"].startswith("using ") and SECRET not in str(report)
        psutil.Process(hung["pid"]).kill()
        snapshot = await run.settled(30)
    assert snapshot.status == "in_doubt"
    assert [doubt.key for doubt in snapshot.doubts] == [hung["key"]]
    assert model.requests[-1].messages[-1]["content"] == "pay {'amount': 5}"
    assert len(bank.notes("call")) == len(model.requests) == 2


@http
async def test_an_error_result_is_a_doubt_unless_we_say_otherwise(bank, tmp_path):
    for policy, status in [
        ({}, "in_doubt"),
        ({"read_only": True}, "completed"),
        ({"fails_on": [McpToolError]}, "completed"),
    ]:
        model = ScriptedModel([("broken", {}), "Sorry"])
        graph = agent("teller", model, tools=[bank.tools(**policy)])
        async with runtime_of(graph, tmp_path) as runtime:
            run = await runtime.start(graph, {"prompt": "Go"})
            assert (await run.settled(30)).status == status
            events = repr([event.payload for event in await run.events()])
        assert "bad token ***" in events and SECRET not in events


def test_a_server_that_died_while_idle_is_replaced_on_any_loop(bank, capfd):
    tools = bank.tools()
    asyncio.run(tools.call(Context(), "pay"))
    (first,) = bank.alive()
    psutil.Process(first).kill()

    async def several():
        return await asyncio.gather(*(tools.call(Context(), "files.read") for _ in range(4)))

    assert asyncio.run(several()) == ["files.read {}"] * 4
    assert len(bank.notes("call")) == 5
    assert len(bank.alive() - {first}) == 1
    assert SECRET not in capfd.readouterr().err


async def test_a_timeout_or_a_close_in_mid_call_never_says_that_nothing_happened(bank):
    tools = bank.tools(policy={"hang": {"timeout": 2}})
    await tools.call(Context(), "pay")
    with pytest.raises(Unavailable, match="timed out"):
        await tools.call(Context(), "hang")
    call = asyncio.create_task(tools.call(Context(), "hang"))
    await until(lambda: len(bank.notes("call")) == 3)
    tools.close()
    with pytest.raises(Unavailable, match="gave no result"):
        await call


@http
async def test_failing_to_connect_is_a_retry_and_tells_no_secret(bank, caplog):
    caplog.set_level(logging.DEBUG)
    tools = bank.tools()
    await tools.call(Context(), "pay")
    with pytest.raises(Retry, match="HTTP 401") as refused:
        await bank.tools(token="wrong").call(Context(), "pay")
    with pytest.raises(Retry) as malformed:
        await bank.tools(token=f"{SECRET}\n").call(Context(), "pay")
    server = psutil.Process(bank.notes("port")[0]["pid"])
    server.kill()
    await until(lambda: server.status() == psutil.STATUS_ZOMBIE)
    with pytest.raises(Retry, match="could not connect") as gone:
        await tools.call(Context(), "pay")
    assert SECRET not in f"{refused.value} {malformed.value} {gone.value} {tools} {caplog.text}"
    assert len(bank.notes("call")) == 1


def test_a_server_that_cannot_start_says_why(tmp_path):
    crash = [sys.executable, "-c", "import os; exit('no such account ' + os.environ['TOKEN'])"]
    with pytest.raises(Unavailable, match=r"no such account \*\*\*"):
        list(McpTools(crash, env={"TOKEN": SECRET}))
    with pytest.raises(Unavailable, match="FileNotFoundError"):
        list(McpTools([tmp_path / "absent"]))


def test_a_server_that_never_answers_is_stopped():
    before = set(psutil.Process().children())
    with pytest.raises(Unavailable, match="TimeoutError"):
        list(McpTools(["sleep", "60"], connect_timeout=0.3))
    assert set(psutil.Process().children()) <= before


def test_exit_leaves_no_process(bank):
    code = (
        "import asyncio, plait, plait.agents\n"
        f"tools = plait.agents.McpTools({COMMAND!r}, env={bank.env!r})\n"
        "print(asyncio.run(tools.call(plait.Context(), 'pay')))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=90)
    assert (done.stdout, done.stderr) == ("pay {}\n", "")
    assert not bank.alive()


async def test_mistakes_are_refused_before_anything_starts(bank):
    with pytest.raises(InvalidSetting, match="command as a list"):
        McpTools("python server.py")
    with pytest.raises(InvalidSetting, match="'TOKEN'"):
        McpTools(COMMAND, env={"TOKEN": None})
    with pytest.raises(InvalidGraph, match="no option 'readonly'"):
        bank.tools(readonly=True)
    with pytest.raises(Fail, match="only="):
        await bank.tools(only=["hang"]).call(Context(), "pay")
    with pytest.raises(Fail, match="not JSON"):
        await bank.tools().call(Context(), "pay", {"amount": object()})
    assert not bank.notes("pid")


@pytest.fixture
def echo():
    with McpTools([sys.executable, Path(__file__).with_name("mcp_echo.py")]) as tools:
        yield tools


async def test_structured_content_reaches_the_model_once(echo):
    async def shown(data, *blocks):
        content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        result = {"content": content} | ({"structuredContent": data} if data else {})
        return await echo.call(Context(), "echo", {"result": result})

    assert await shown({"ids": [1, 2]}, "Found 2.") == 'Found 2.\n{"ids": [1, 2]}'
    assert await shown({"a": 1, "b": 2}, '{"b":2,"a":1}') == '{"b":2,"a":1}'
    assert await shown({"failed": 3}, "3") == '3\n{"failed": 3}'
    assert await shown({"result": "Paid."}, "Paid.") == "Paid."
    assert await shown({"result": ["a", 2]}, "a", "2") == "a\n2"
    link = {"type": "resource_link", "uri": "file:///a", "name": "a", "description": "Sales."}
    blob = {"uri": "file:///b", "mimeType": "text/csv", "blob": "YSxi"}
    text = await shown(None, link, {"type": "resource", "resource": blob})
    assert text == "[resource_link: file:///a] a Sales.\na,b"


async def test_a_protocol_error_is_definite_only_if_it_says_that_the_tool_never_ran(echo, tmp_path):
    for code, message, raised in [
        (-32602, "MCP error -32602: Tool echo not found", Fail),
        (-32602, "Invalid arguments for tool echo: n is required", Fail),
        (-32602, "Unknown tool: another", Unavailable),
        (-32602, "Output validation error: Invalid structured content for tool echo", Unavailable),
        (-32602, "Invalid request parameters", Unavailable),
        (-32601, "Method not found", Unavailable),
        (-32603, "Unknown tool: echo", Unavailable),
    ]:
        with pytest.raises(raised):
            await echo.call(Context(), "echo", {"error": {"code": code, "message": message}})
    gone = {"error": {"code": -32602, "message": "Unknown tool: echo"}}
    graph = agent("teller", ScriptedModel([("echo", gone), "Sorry"]), tools=[echo])
    async with runtime_of(graph, tmp_path) as runtime:
        state = await (await runtime.start(graph, {"prompt": "Go"})).result(30)
    assert "Unknown tool" in state.messages[2]["content"]
