"""A flow's questions and doubts, over HTTP and in the console."""

import html

import httpx
import pytest
from pydantic import BaseModel

from plait import Runtime
from plait.client.session import session_of
from plait.store.tokens import SCOPES, Tokens
from plait.web.app import create_app
from tests.console.test_pages import address, sign_in
from tests.support.flows import flow_graph

ORIGIN, API = "http://127.0.0.1", "/api/v1/runs/r"


class Offer(BaseModel):
    amount: int


async def pay(amount: int) -> str:
    raise ConnectionError("the bank hung up")


async def settle(state, ctx):
    offer = await ctx.ask("offer", "How much?", answer=Offer, allow="finance", id="the offer")
    return {"out": await ctx.call(pay, {"amount": offer.amount})}


@pytest.fixture
async def served(tmp_path):
    graph = flow_graph(settle)
    async with Runtime(graph, log=f"sqlite:///{tmp_path / 'plait.db'}") as runtime:
        run = await runtime.start(graph, id="r")
        await run.settled(30)
        tokens = Tokens(session_of(runtime).store.database)
        transport = httpx.ASGITransport(create_app(runtime))
        async with httpx.AsyncClient(
            transport=transport, base_url=ORIGIN, headers={"origin": ORIGIN}
        ) as web:
            yield run, web, await tokens.create("ada", SCOPES, ["finance"]), tokens


async def test_a_link_answers_a_question_and_the_api_gives_a_call_its_result(served):
    run, web, token, tokens = served
    clerk = {"Authorization": f"Bearer {await tokens.create('bob', SCOPES, [])}"}
    web.headers["Authorization"] = f"Bearer {token}"
    [wait] = (await web.get(API)).json()["waits"]
    link = await web.post(f"{API}/links", json={"name": "offer", "step": wait["step"]})
    assert 'name="f0"' in (await web.get(link.json()["path"])).text
    await web.post(link.json()["path"], data={"f0": "40"})
    [doubt] = (await run.settled(30)).doubts
    assert doubt.arguments == {"amount": 40}

    async def resolve(headers=None, **body):
        body |= {"doubt": doubt.id, "happened": True}
        return (await web.post(f"{API}/resolve", json=body, headers=headers)).status_code

    assert [await resolve(), await resolve(result=7), await resolve(patch={"out": 1})] == [422] * 3
    assert await resolve(clerk, result="R-1") == 403
    assert await resolve(result="R-1") == 204
    assert (await run.result(30)).out == "R-1"
    events = (await web.get(f"{API}/events")).json()["events"]
    assert [each["node"] for each in events if each["type"] == "calls"] == ["settle"] * 2


async def test_the_console_has_a_form_for_each(served):
    run, web, token, _ = served
    sent = await sign_in(web, token)
    assert "How much?" in (await web.get("/run?id=r")).text
    await web.post(await address(web, "/approvals", r"/approvals\?"), data=sent | {"f0": "40"})
    await run.settled(30)
    page = (await web.get("/problems")).text
    assert "Did pay happen?" in page and 'name="f0"' in page and 'name="patch"' not in page
    action = await address(web, "/run?id=r", r'/problems\?[^"]*happened=true')
    assert (await web.post(action, data=sent)).status_code == 422
    await web.post(action, data=sent | {"result": '"R-1"'})
    assert (await run.result(30)).out == "R-1"
    page = html.unescape((await web.get("/run?id=r")).text)
    assert all(each in page for each in ("pay (tool)", 'with {"amount": 40}', 'result: "R-1"'))
