"""An adopted agent's questions reach `on_wait`."""

import httpx
import pytest
from langgraph.func import entrypoint
from langgraph.types import interrupt
from pydantic_ai import Agent, Tool

from plait import Runtime
from plait.adapters import adopt
from plait.agents import Approval
from plait.client.session import session_of
from plait.store.tokens import Tokens
from plait.testing import sandbox
from plait.web.app import create_app
from tests.adapters.on_pydantic_ai.fakes import FakeModel, call
from tests.adapters.openai_agents.fakes import ended
from tests.adapters.test_common import payer


async def test_an_approval_is_given_through_the_link_that_the_hook_sends(backend):
    graph = adopt(payer(paid := []), steps={"pay": {"approval": Approval(allow="finance")}})
    sent = []

    @graph.on_wait
    async def send(state, ctx):
        sent.append((ctx.wait, await ctx.link("desk", base_url="http://plait.test")))

    async with Runtime(graph, **backend.settings) as runtime:
        await Tokens(session_of(runtime).store.database).create("desk", ["answer"], ["finance"])
        run = await runtime.start(graph, {"input": "go"})
        waits = (await run.settled(30)).waits
        [(wait, link)], site = sent, httpx.ASGITransport(create_app(runtime))
        assert ([wait], paid) == (waits, [])
        async with httpx.AsyncClient(
            transport=site, headers={"origin": "http://plait.test"}
        ) as web:
            assert "Approved." in (await web.post(link, data={"approve": "true"})).text
        await ended(run)
    assert paid == [5]


def on_langgraph():
    @entrypoint()
    def ask(text):
        return interrupt(text)

    return ask


def on_pydantic_ai():
    pay = Tool(lambda cents: "paid", name="pay", requires_approval=True)
    return Agent(FakeModel(call("pay", cents=5)), tools=[pay])


@pytest.mark.parametrize("native", [on_langgraph, on_pydantic_ai])
async def test_a_frameworks_own_question_is_told_once(native):
    graph, heard = adopt(native(), name="asking"), []
    graph.on_wait(lambda state, ctx: heard.append(ctx.wait), name="tell")
    async with sandbox(graph) as box:
        run = await box.start(graph, {"input": "go"})
        [wait] = (await run.settled(30)).waits
        await run.signal(wait.name, True, step=heard[0].step)
        await run.result(30)
    assert heard == [wait]
