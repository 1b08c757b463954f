"""An adopted graph as its operator sees it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import RemoveMessage
from langgraph.config import get_store, get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState
from langgraph.store.sqlite.aio import AsyncSqliteStore
from langgraph.types import interrupt

from plait import Client, Runtime
from plait.adapters import adopt, classes
from plait.adapters.langgraph.values import decode, encode
from plait.agents import Price, model_calls
from plait.testing import sandbox
from tests.adapters.on_langgraph.programs import paying
from tests.adapters.on_langgraph.support import (
    HELLO,
    FakeStreamingModel,
    calling,
    chain,
    comparable,
    finished,
    settled,
    started,
)

EXAMPLES = Path(__file__).parents[3] / "examples"
PAY = [("pay", {"amount": 5})]


async def test_it_runs_across_services_from_a_client_without_the_code(backend):
    did, settings = [], backend.settings
    agent = create_agent(calling(PAY, PAY, seen=did), [paying(did)], name="support")
    graph = adopt(agent, steps={"pay": {"pool": "payments"}})
    async with (
        Runtime(graph, roles=["router", "wait"], **settings),
        Runtime(graph, roles=["model"], **settings),
        Runtime(graph, roles=["tool"], pools=["payments"], **settings),
        Client(**settings) as client,
    ):
        now = await (await client.start("support", {"input": HELLO})).settled(50)
    assert now.path == ["model", "pay", "model", "pay", "model", "turn"]
    assert now.state["output"]["messages"][2]["content"] == '{"paid": 5}'
    assert did == ["model 0", "pay 5", "model 1", "pay 5", "model 2"]


async def test_model_calls_are_recorded_and_callbacks_hear_each_once(cold):
    heard = []

    class Listener(BaseCallbackHandler):
        def on_llm_end(self, *_, **__):
            heard.append("model")

    agent = create_agent(calling(PAY), [paying([])], system_prompt="Be brief.")
    listening = agent.with_config(callbacks=[Listener()])
    async with started(listening, price={"fake": Price(1e6, 2e6)}) as run:
        output = await finished(run)
        usage, (_, last) = (await run.snapshot()).usage, await model_calls(run)
    assert (usage["input_tokens"], usage["output_tokens"], usage["cost"]) == (20, 4, 28)
    assert (last.request.system, last.request.tools) == ("Be brief.", [{"name": "pay"}])
    assert [each["role"] for each in last.request.messages] == ["user", "assistant", "tool"]
    assert heard == ["model", "model"]
    assert comparable(await agent.ainvoke(HELLO)) == comparable(output)  # it is unchanged


async def test_a_model_that_is_given_callbacks_of_its_own_is_recorded():
    def speak(state):
        return {"messages": calling().invoke("hello", {"callbacks": [BaseCallbackHandler()]})}

    async with started(chain(MessagesState, speak)) as run:
        assert (await settled(run)).usage["output_tokens"] == 2


async def test_tokens_and_custom_chunks_are_streamed():
    model = FakeStreamingModel(reply=lambda _: "one two")

    def speak(state):
        interrupt("ready?")
        get_stream_writer()({"progress": 1})
        model.with_config(tags=["nostream"]).invoke("aside")
        return {"messages": [model.invoke(state["messages"])]}

    chunks = []
    async with started(chain(MessagesState, speak)) as run:
        await settled(run)
        async for each in run.follow():
            if hasattr(each, "value"):
                chunks.append(each.value)
            elif each.seq == 1:
                await run.signal("interrupt", True)
        assert (await run.snapshot()).usage["output_tokens"] == 4
    assert chunks == [{"progress": 1}, "one ", "two "]


async def test_a_fork_has_the_same_message_ids_and_inner_checkpoints():
    def trim(state):
        return {"messages": [RemoveMessage(state["messages"][0].id)]}

    def ask(state):
        return {"messages": [("ai", interrupt("what?"))]}

    did = []
    inner = chain(MessagesState, ("first", did.append), ask)
    graph = adopt(chain(MessagesState, trim, ("outer", lambda state: inner.invoke(state))))
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph, {"input": HELLO})
        fork = await run.fork(at=(await settled(run)).seq)
        assert [each.text for each in (await finished(fork, str.upper))["messages"]] == ["WHAT?"]
    assert len(did) == 1


async def test_a_store_that_is_bound_to_the_loop_is_used_on_it(tmp_path, cold):
    @task
    async def count():
        return len(await get_store().asearch(("notes",)))

    async with AsyncSqliteStore.from_conn_string(str(tmp_path / "store.db")) as store:

        @entrypoint(store=store)
        def work(text, *, store):
            before = store.get(("notes",), "a")
            store.put(("notes",), "a", {"text": text})
            return [before, store.get(("notes",), "a").value, count().result()]

        async with started(work, "hello") as run:
            assert await finished(run) == [None, {"text": "hello"}, 1]


def test_a_process_finds_a_class_that_it_has_never_stored(monkeypatch):
    @dataclass
    class Local:
        number: int

    stored = json.dumps(encode(Local(1)))
    monkeypatch.setattr(classes, "_known", {})
    assert decode(json.loads(stored)) == Local(1)


def python(folder, *arguments):
    own = {name: value for name, value in os.environ.items() if not name.startswith("PLAIT_")}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=own, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_command_line_adopts_a_file_that_never_imports_plait(tmp_path):
    example = EXAMPLES / "adopt_langgraph.py"
    assert "import plait" not in example.read_text() and "from plait" not in example.read_text()
    input = '{"input": "Refund order 7"}'
    said = python(tmp_path, "-m", "plait", "run", f"{example}:agent", "--input", input, "--json")
    assert json.loads(said)["state"]["answer"] == "Done. Refunded 120."
    assert (tmp_path / "refunds.txt").read_text() == "120 for order 7\n"


def test_after_a_kill_it_pays_twice_on_its_checkpointer_and_once_when_adopted(tmp_path):
    native, adopted = python(tmp_path, EXAMPLES / "pays_once.py").split("Adopted")
    assert native.rstrip().endswith("Payments: 2")
    assert "In doubt: pay {'amount': 120}" in adopted
    assert adopted.rstrip().endswith("receipt 1. Payments: 1")
