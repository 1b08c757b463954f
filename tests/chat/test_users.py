"""Who reaches what: behind an application's own sign-in, and with the tokens of `plait serve`."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest

from plait import Client, InvalidGraph, InvalidValue, Runtime
from plait.client.session import session_of
from plait.store.tokens import Tokens
from plait.web.app import create_app
from plait.web.chat import User, chat_router
from tests.chat.fakes import Call, FakeScript, on_plait
from tests.chat.support import fake_sign_in, listening, site
from tests.chat.test_conversations import refund
from tests.support.api import refund as no_agent

HI = {"id": "1", "role": "user", "content": "Hi"}
REQUEST = {"threadId": "t", "runId": "r", "messages": [HI]}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def served(graph, settings):
    """`plait serve`, and an HTTP client with an application's token."""
    async with Runtime(graph, no_agent, **settings) as runtime:
        tokens = Tokens(session_of(runtime).store.database)
        own = bearer(await tokens.create("shop", ["chat"], ["customer"]))
        async with (
            listening(create_app(runtime)) as url,
            httpx.AsyncClient(base_url=url, headers=own, trust_env=False) as http,
        ):
            yield http, tokens


async def test_the_same_thread_id_is_another_thread_for_each_user_and_tenant(node, backend):
    script = FakeScript(Call("refund", {"amount": 5}), "For Bob.", "For the other Ann.", "Paid.")
    graph = on_plait(script, {refund: {"approval": True}})
    async with site(node, graph, backend.settings) as web:
        ann = await web.tab(tenant="acme", answers=["approval"])
        [asked] = (await ann.send("Mine")).interrupts
        for user, tenant in ("bob", "acme"), ("ann", "globex"):
            tab = await web.tab(user, tenant=tenant, answers=["approval"])
            assert (await tab.send()).lines == []
            assert (await tab.answer(asked, True)).ending == "interrupt_closed"
            assert len((await tab.send("Hello")).lines) == 2 and "Mine" not in script.prompts[-1]
        assert len(await web.client.runs(tenant="acme")) == 2

        unentitled = await web.tab(tenant="acme")
        assert (await unentitled.send()).interrupts == []
        assert (await unentitled.answer(asked, True)).ending == "interrupt_closed"
        reloaded = await web.tab(tenant="acme", answers=["approval"])
        assert (await reloaded.send("Hurry")).ending == "interrupt_open"
        assert (await reloaded.answer(asked, "maybe")).ending == "invalid_answer"
        assert (await ann.answer(asked, True)).lines[-2:] == ["tool: paid 5", "assistant: Paid."]


async def test_the_history_is_the_servers_and_bad_requests_are_refused(node, settings):
    script = FakeScript("Hello.")
    async with site(node, on_plait(script), settings) as web:
        stale = [{"id": "a", "role": "assistant", "content": "From another server."}]
        seen = await (await web.tab(messages=stale)).send("Hi", id="1")
        assert (
            seen.lines == ["user: Hi", "assistant: Hello."] and "another" not in script.prompts[0]
        )
        assert (await (await web.tab()).send("Changed", id="1")).ending == "cannot_edit"
        assert (await (await web.tab()).send(" ")).ending == "empty_message"

        async with httpx.AsyncClient(trust_env=False) as http:
            assert (await http.post(web.url, json=REQUEST)).status_code == 401
            http.headers["X-User"] = '{"id": "ann"}'
            assert (await http.post(web.url, content=json.dumps(REQUEST))).status_code == 415
            for change, word in [
                ({"threadId": ""}, "threadId"),
                ({"messages": 3}, "messages"),
                ({"messages": [HI, HI]}, "same id"),
                ({"messages": [HI | {"role": "system"}]}, "system"),
                ({"resume": [{"interruptId": "i", "status": "cancelled"}] * 2}, "twice"),
                ({"state": {"budget": 5}}, "state"),
                ({"tools": [{"name": "x", "description": ""}]}, "tools"),
            ]:
                response = await http.post(web.url, json=REQUEST | change)
                assert response.status_code == 422 and word in response.text


async def test_a_user_token_reaches_its_own_chats_and_ends_with_its_signer(node, settings):
    script = FakeScript("Hello.", ["Well", go := asyncio.Event()])
    async with served(on_plait(script), settings) as (http, tokens):

        async def token(status=200, **body):
            made = await http.post("/api/v1/user-tokens", json={"graph": "help"} | body)
            assert made.status_code == status, made.text
            return bearer(made.json().get("token"))

        ann, bob = await token(user="ann", roles=["customer"]), await token(user="bob")
        await token(403, user="ann", roles=["finance"])
        await token(409, user="ann", graph="refund")
        await token(422, user="ann", expires_in="31d")
        tab = await node.tab(url := str(http.base_url.join("/chat")), ann)
        assert (await tab.send("Hi")).lines == ["user: Hi", "assistant: Hello."]
        assert (await (await node.tab(url, bob)).send()).lines == []

        assert (await http.get("/api/v1/runs", headers=ann)).status_code == 401
        expired = await token(user="ann", expires_in=1e-6)
        cut_short = {"Authorization": ann["Authorization"][:-1]}
        for headers in None, expired, cut_short:  # None sends the application's own token
            refused = await http.post("/chat", json=REQUEST, headers=headers)
            assert refused.status_code == 401
            assert refused.headers["access-control-allow-origin"] == "*"
        assert (await http.options("/chat", headers={"Authorization": ""})).status_code == 204

        await tab.begin("More")
        await tab.shows("Well")
        await tokens.revoke("shop")
        assert (await tab.end()).ending == "signed_out"
        assert (await tab.send()).failure["status"] == 401
        go.set()  # or the runtime would wait for the model before it stops


def test_a_mistake_is_refused_when_it_is_declared(settings):
    client = Client(**settings)
    with pytest.raises(InvalidGraph, match="takes no messages"):
        chat_router(client, no_agent, user=fake_sign_in)
    with pytest.raises(InvalidValue, match="takes a function"):
        chat_router(client, "help", user="ann")
    with pytest.raises(InvalidValue, match="slash"):
        chat_router(client, "help", user=fake_sign_in, path="chat")
    with pytest.raises(InvalidValue, match="list of names"):
        User("ann", roles="customer")
