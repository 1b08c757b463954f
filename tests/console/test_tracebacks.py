"""Tracebacks, and why an answer was sent back, in the console and the API."""

import time
from dataclasses import replace
from typing import Annotated

import httpx
import pytest
from playwright.async_api import expect

from plait import END, START, Graph, Runtime, sensitive
from plait.cli.options import Where
from plait.cli.trace import say_next
from plait.store.links import make_link
from plait.web.console import questions
from tests.support.console import MARKUP, Answers


def deep():
    raise OSError(f"\x1b[2J{MARKUP}")


async def test_a_traceback_is_shown_as_text(site, page, tmp_path):
    fails, doubts = Graph("fails", Answers), Graph("doubts", Answers)
    fails.chain(START, fails.compute(lambda: deep(), name="total", attempts=1), END)
    doubts.chain(START, doubts.tool(lambda: deep(), name="pay"), END)
    async with Runtime(fails, doubts, log=f"sqlite:///{tmp_path}/plait.db") as runtime:
        for graph in fails, doubts:
            await (await runtime.start(graph, id=graph.name)).settled(30)
    await page.goto(f"{site.url}/signin#{site.admin}")
    await page.get_by_role("link", name="fails").first.click()
    await expect(page.locator("#traceback pre")).to_be_visible()
    await expect(page.locator("#traceback pre")).to_contain_text(f"OSError: \\x1b[2J{MARKUP}")
    await page.get_by_role("link", name="Problems").click()
    for card in page.locator(".doubts"), page.locator(".fails"):
        await card.get_by_text("Traceback", exact=True).click()
        await expect(card.locator("pre")).to_contain_text("in deep")
    await expect(page.locator("main img")).to_have_count(0)
    await page.set_viewport_size({"width": 360, "height": 740})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360

    headers = {"authorization": f"Bearer {site.admin}"}
    async with httpx.AsyncClient(base_url=site.url, headers=headers, trust_env=False) as web:
        assert "in deep" in (await web.get("/api/v1/runs/fails")).json()["traceback"]
        (doubt,) = (await web.get("/api/v1/doubts")).json()["items"]
    assert "in deep" in doubt["about"]["traceback"] and doubt["about"]["step"] == "1"


class Private(Answers):
    pin: Annotated[int, sensitive] = 0


@pytest.mark.parametrize("state", [Answers, Private])
async def test_a_question_says_why_its_answer_was_sent_back(
    site, tmp_path, monkeypatch, capsys, state
):
    graph = Graph("asks", state)
    graph.chain(START, graph.wait("ask", into="ok"), END)
    async with Runtime(graph, log=f"sqlite:///{tmp_path}/plait.db") as runtime:
        snapshot = await (await runtime.start(graph, id="r")).settled(30)
    sent_back = replace(snapshot.waits[0], problem="too <b>late")
    monkeypatch.setattr(questions, "wait_of", lambda *_: sent_back)
    link = make_link(await site.tokens.find(site.admin), "r", "ask", "1", time.time() + 60)
    async with httpx.AsyncClient(base_url=site.url, trust_env=False) as web:
        linked = (await web.get(link)).text
        await web.post("/signin", data={"token": site.admin}, headers={"origin": site.url})
        assert "sent back: too &lt;b&gt;late" in (await web.get("/run?id=r")).text
    assert "sent back" in linked
    assert ("late" in linked) == (state is Answers)
    await say_next(site.runtime, Where(), replace(snapshot, waits=[sent_back]))
    assert "sent back: too <b>late" in capsys.readouterr().out
