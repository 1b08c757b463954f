"""The console over HTTP, as a browser without scripts uses it."""

import html
import re
import time

import httpx
import pytest_asyncio

from plait import Runtime
from plait.store.links import make_link
from plait.web import paging
from plait.web.console import kept_runs
from tests.runtime.test_keyed_waits import scanning
from tests.support.console import MARKUP
from tests.support.graphs import settle

PAGES = ["/", "/run?id=r", "/run/pulse?id=r", "/approvals", "/problems", "/workers"]


@pytest_asyncio.fixture(loop_scope="session")
async def web(site):
    headers = {"origin": site.url}
    async with httpx.AsyncClient(base_url=site.url, headers=headers, trust_env=False) as web:
        yield web


async def sign_in(web, token):
    """Returns what every form carries."""
    assert (await web.post("/signin", data={"token": token})).status_code == 303
    return {"key": re.search(r'name="key" value="(\w+)"', (await web.get("/")).text)[1]}


async def address(web, page, pattern):
    """The first link or action of a page that matches."""
    return html.unescape(re.search(f'="({pattern}[^"]*)"', (await web.get(page)).text)[1])


async def test_pages_need_a_live_token(site, web):
    await site.park("leave", "r")
    for page in PAGES:
        assert (await web.get(page)).headers["location"].startswith("/signin")
    assert (await web.post("/signin", data={"token": "wrong"})).status_code == 401
    blind = await site.tokens.create("blind", ["answer"])
    assert (await web.post("/signin", data={"token": blind})).status_code == 403
    reply = await web.post("/signin", data={"token": site.admin, "next": "//elsewhere.invalid"})
    assert reply.headers["location"] == "/"
    assert re.search("HttpOnly.*SameSite=strict", reply.headers["set-cookie"])
    for page in PAGES:
        reply = await web.get(page)
        assert reply.status_code == 200
        assert "default-src 'none'" in reply.headers["content-security-policy"]
    for page in "/run?id=r&at=99", "/run?id=r&at=x", "/?page=nan", "/?label=x", "/?status=x":
        assert (await web.get(page)).status_code == 422
    assert (await web.get("/run?id=nobody")).status_code == 404
    await web.post("/signout", data=await sign_in(web, site.admin))
    assert (await web.get("/")).status_code == 303
    await sign_in(web, site.admin)
    await site.tokens.revoke("finance-desk")
    assert (await web.get("/")).status_code == 303


async def test_every_form_checks_origin_key_scope_and_role(site, web):
    run = await site.park("strict", "r")
    before = await run.snapshot()
    answer = f"/approvals?run=r&step={before.waits[0].step}"
    posts = [answer, "/run?id=r&do=cancel", "/problems?run=r&doubt=1&happened=true"]
    sent = await sign_in(web, site.admin) | {"approve": "true"}
    for path in [*posts, "/signout", "/signin"]:
        for origin in "http://127.0.0.1:1", "null", "":
            reply = await web.post(path, data=sent, headers={"origin": origin})
            assert (reply.status_code, "another site" in reply.text) == (403, True)
    for path in [*posts, "/signout"]:
        assert (await web.post(path, data=sent | {"key": "é"})).status_code == 403
    sent |= await sign_in(web, await site.tokens.create("reader", ["read"], ["finance"]))
    for path in posts:
        assert "lacks the scope" in (await web.post(path, data=sent)).text
    sent |= await sign_in(web, await site.tokens.create("clerk", ["read", "answer"]))
    assert "Only the role finance" in (await web.post(answer, data=sent)).text
    assert await run.snapshot() == before

    sent |= await sign_in(web, site.admin)
    assert (await web.post(answer, data=sent)).status_code == 303
    assert (await run.result(30)).ok is True
    assert "by finance-desk (authenticated) as finance" in (await web.get("/run?id=r")).text
    assert (await web.post(answer, data=sent)).status_code == 409


async def test_listing_children_and_users_text(site, web, monkeypatch):
    await site.park("leave", f"../{MARKUP}&", text=MARKUP)
    await site.park("shop", "second")
    parent = await site.park("parent", "third")
    sent = await sign_in(web, site.admin)
    for page in "/", "/approvals", await address(web, "/?graph=leave", r"/run\?id=\.\."):
        text = (await web.get(page)).text
        assert "&lt;img src=x" in text
        assert "<img src=x" not in text
    for query in "graph=shop", "label=team=shop":
        assert re.findall(r'/run\?id=([^"]+)', (await web.get(f"/?{query}")).text) == ["second"]
    assert "No run matches" in (await web.get("/?status=failed")).text
    monkeypatch.setattr(paging, "SIZE", 2)
    older = (await web.get(await address(web, "/", r"/\?page="))).text
    assert (older.count("/run?id="), "&lt;img" in older, "Next page" in older) == (1, True, False)

    child = await address(web, "/run?id=third", r"/run\?id=third%3A")
    assert "child of" in (await web.get(child)).text
    action = await address(web, "/run?id=third", r"/approvals\?")
    await web.post(action, data=sent | {"approve": "false"})
    assert (await parent.result(30)).ok is False
    assert "<pre>false</pre>" in (await web.get("/run?id=third")).text
    assert "<pre>false</pre>" not in (await web.get("/run?id=third&at=1")).text


async def test_resolve_retry_pause_and_cancel(site, web):
    doubted, failed = await site.park("pay", "d"), await site.park("pay", "f", text="fail")
    sent = await sign_in(web, site.admin)
    action = await address(web, "/problems", r'/problems\?[^"]*happened=true')
    assert (await web.post(action, data=sent | {"patch": "{"})).status_code == 422
    await web.post(action, data=sent | {"patch": '{"text": "R-1"}'})
    assert (await doubted.result(30)).text == "R-1"
    await web.post(await address(web, "/problems", r"/run\?id=f&amp;do"), data=sent)
    assert (await failed.result(30)).ok is True
    run = await site.park("leave", "r")
    for do, status in ("pause", "paused"), ("resume", "waiting"), ("cancel", "cancelled"):
        await web.post(await address(web, "/run?id=r", rf"/run\?id=r&amp;do={do}"), data=sent)
        assert (await run.settled(30)).status == status


async def test_a_link_shows_one_question_and_answers_only_on_a_post(site, web):
    run = await site.park("strict", "hidden-id", text="Five days?")
    before, token = await run.snapshot(), await site.tokens.find(site.admin)
    about = token, run.id, "ask", before.waits[0].step
    link, yes = make_link(*about, time.time() + 600), {"approve": "true"}
    text = (await web.get(link, params=yes)).text
    assert "Five days?" in text
    assert not re.search("hidden-id|finance-desk|/approvals", text)
    for bad in link[:-2], make_link(*about, 1):
        assert (await web.post(bad, data=yes)).status_code == 403
    assert (await web.post(link, data=yes, headers={"origin": "null"})).status_code == 403
    assert await run.snapshot() == before
    assert "Approved." in (await web.post(link, data=yes)).text
    assert (await run.result(30)).ok is True
    text = (await web.get(link)).text
    assert ("is closed" in text, "Five days?" in text) == (True, False)


async def test_a_chat_takes_a_message_and_is_shown_even_when_erased(site, web, monkeypatch):
    monkeypatch.setattr(kept_runs, "LINES", 5)
    run = await site.park("chat", "c", prompt="Hi.")
    sent = await sign_in(web, site.admin)
    await web.post(await address(web, "/run?id=c", r"/approvals\?"), data=sent | {"f0": "Again?"})
    assert (await run.settled(30)).state["answer"] == "Still here."
    earlier = await address(web, "/run?id=c", r"/run\?id=c&amp;until")
    assert "Latest →" in (await web.get(earlier)).text
    await run.cancel()
    await run.settled(30)
    await run.erase()
    for page in "/run?id=c", "/run?id=c&at=2":
        text = (await web.get(page)).text
        assert ("have been erased" in text, "Again?" in text) == (True, False)


async def test_a_questions_key_is_shown_as_text(site, web, tmp_path):
    graph = scanning()
    async with Runtime(graph, log=f"sqlite:///{tmp_path / 'plait.db'}") as runtime:
        await settle(runtime, graph, {"docs": ["<b>a.pdf"]})
    await sign_in(web, site.admin)
    assert "Key: &lt;b&gt;a.pdf" in (await web.get("/approvals")).text
