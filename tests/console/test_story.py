"""A run's story in the console, and what it costs to keep its page up to date."""

import base64
import html
import re
from contextlib import asynccontextmanager
from dataclasses import asdict

import httpx
from playwright.async_api import expect

from plait import END, START, Graph, Runtime
from plait.audit.story import html as story_html
from plait.web.console import kept_runs
from tests.support import stories
from tests.support.console import MARKUP
from tests.support.graphs import PATIENCE, State
from tests.support.reads import count_reads

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def beside(tmp_path, graph):
    return Runtime(graph, log=f"sqlite:///{tmp_path / 'plait.db'}")


@asynccontextmanager
async def signed_in(site):
    headers = {"origin": site.url}
    async with httpx.AsyncClient(base_url=site.url, headers=headers, trust_env=False) as web:
        await web.post("/signin", data={"token": site.admin})
        yield web


async def visit(site, page, path):
    await page.goto(f"{site.url}/signin#{site.admin}")
    await page.wait_for_url(f"{site.url}/")
    await page.goto(site.url + path)


async def test_a_model_call_opens_and_stays_open_while_the_story_goes_on(site, page, tmp_path):
    async with beside(tmp_path, graph := stories.paying()) as runtime:
        run = await runtime.start(graph, {"prompt": MARKUP}, id="r")
        await run.settled(PATIENCE)
        await visit(site, page, "/run?id=r")
        story, seen = page.locator("#conversation"), page.locator(".requests")
        await expect(story).to_contain_text("waits for approval from finance")
        await expect(seen).to_have_count(0)
        await story.get_by_text("What the model saw").press("Enter")
        await expect(seen).to_contain_text(MARKUP)
        await run.signal("approval", True, by="grace", roles=["finance"])
        await expect(story).to_contain_text("Both are paid.")
    await expect(story).to_contain_text("approved by grace as finance")
    await expect(seen).to_be_visible()
    await expect(seen).not_to_contain_text("Paid 25")
    await story.get_by_text("What the model saw").last.click()
    await expect(seen.last).to_contain_text("Paid 25 for B-2.")
    await expect(page.locator("#usage")).to_contain_text("USD")
    waited = page.locator("#waterfall ol li", has_text="A-7").get_by_role("img")
    await expect(waited).to_have_accessible_name(re.compile("in a queue.*for a person.*tools"))
    await expect(page.locator("main img")).to_have_count(0)


async def test_files_are_pictures_or_links_and_none_runs(site, page):
    script = b"<script>document.title = 'ran'</script>"
    drawing = b'<svg xmlns="http://www.w3.org/2000/svg">' + script + b"</svg>"
    saved = {"dot.png": PNG, "page.html": script, "drawing.svg": drawing}
    files = [asdict(await site.runtime.save(data, name=name)) for name, data in saved.items()]
    await site.park("chat", "c", prompt="See these.", files=files)
    await visit(site, page, "/run?id=c")
    story = page.locator("#conversation")
    await expect(story.locator("img")).to_have_js_property("naturalWidth", 1)
    for name in "page.html", "drawing.svg":
        address = await story.get_by_role("link", name=name).get_attribute("href")
        async with page.expect_download() as begun:  # also without the link's own `download`
            await page.evaluate("address => { location.href = address }", address)
        assert (await (await begun.value).path()).read_bytes() == saved[name]
    assert await page.title() != "ran"


async def test_a_map_is_a_summary_that_opens(site, page, tmp_path):
    items = [f"page {n}" for n in range(200)]
    items[137] = "bad page"
    async with beside(tmp_path, graph := stories.mapping(concurrency=20)) as runtime:
        await (await runtime.start(graph, {"items": items}, id="r")).settled(PATIENCE)
    await visit(site, page, "/run?id=r")
    story = page.locator("#conversation")
    tally = await story.locator(".tally").inner_text()
    assert re.fullmatch(r"1\d\d of 200 done, 1 failed", tally)
    await expect(page.locator("#progress")).to_contain_text(tally)
    await expect(story.locator("details.inner")).to_contain_text(['item 137 ("bad page"): failed'])
    await story.get_by_role("link", name="Open its").click()
    await expect(page.locator("details.inner")).to_have_count(100)
    await page.get_by_role("link", name="failed (1)").click()
    await expect(page.locator("details.inner")).to_contain_text(["it is unreadable"])


def counting(steps):
    graph = Graph("counting", State, max_steps=None)

    @graph.compute
    async def more():
        return {"count": 1}

    graph.chain(START, more)
    graph.edge(more, more, when=lambda s: s.count % steps)
    graph.edge(more, graph.wait("ask", into="approved"))
    graph.edge("ask", more, when=lambda s: s.approved)
    graph.edge("ask", END)
    return graph


async def test_a_page_reads_only_what_is_new_and_does_not_grow(site, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_runs, "STRIDE", 50)
    monkeypatch.setattr(kept_runs, "LINES", 30)
    monkeypatch.setattr(story_html, "PAGE", 20)
    async with beside(tmp_path, graph := counting(150)) as runtime, signed_in(site) as web:
        run = await runtime.start(graph, id="r")
        await run.settled(PATIENCE)
        first = (await web.get("/run?id=r")).text
        await run.signal("ask", True)
        await run.settled(PATIENCE)
        await web.get("/run?id=r")
        await run.pause()
        reads = count_reads(monkeypatch)
        later = (await web.get("/run?id=r")).text
        assert "paused" in later and reads.events <= 3
        assert len(later) < 1.2 * len(first)
        reads.events = 0
        assert "Page 7 of 16" in (await web.get("/run/story?id=r&page=7")).text
        assert (await web.get("/run/story?id=r&page=17")).status_code == 404
        assert reads.events == 0
        # An earlier page of events is as it was when those were the latest.
        seq = int(re.findall(r'id="event-(\d+)"', first)[-1])
        again = (await web.get(f"/run?id=r&until={seq}")).text
        lines = [
            re.findall(r"<div>(.*)</div>", t.partition('id="timeline"')[2]) for t in (first, again)
        ]
        assert lines[0] == lines[1] != []
        assert reads.events <= (await run.snapshot()).seq - 400


async def test_what_was_read_is_forgotten_with_an_erasure(site, tmp_path):
    async with beside(tmp_path, graph := stories.team()) as runtime, signed_in(site) as web:
        await stories.talk(run := await runtime.start(graph, id="r"))
        text = (await web.get("/run?id=r")).text
        assert "Refunds: 30 days." in text  # which only its sub-agent's log has
        requests = [*map(html.unescape, re.findall(r'data-load="([^"]+)"', text))]
        assert "Refund my card ****." in (await web.get(requests[-1])).text
        for path in "/run/request?id=r&claim=1", "/run/map?id=r&step=1", "/run/story?id=nobody":
            assert (await web.get(path)).status_code == 404
        await run.cancel()
        await run.settled(PATIENCE)
        await run.erase()
        for path in "/run?id=r", "/run?id=r&until=30", "/run/story?id=r", *requests:
            assert not re.search("30 days|4111|my card", (await web.get(path)).text), path
        web.cookies.clear()
        for path in "/run/story?id=r", "/run/map?id=r&step=1", requests[0]:
            assert (await web.get(path)).status_code == 303
