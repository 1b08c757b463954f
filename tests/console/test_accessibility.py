"""Every page of the console and of a published site: axe-core, a phone's width and the keyboard."""

import time
from pathlib import Path

import pytest
from playwright.async_api import expect

from plait.admin.restore import mark_restored
from plait.client.session import session_of
from plait.store.links import make_link
from plait.web import console
from tests.audit.test_publish import publish, report
from tests.support import npm
from tests.support.graphs import reaches
from tests.support.troubles import invoices, troubled
from tests.support.waiting import until

AXE = """async (only) => {
  const options = { resultTypes: ["violations"], ...(only && { runOnly: only }) };
  const { violations } = await axe.run(document, options);
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => `${id}: ${nodes.slice(0, 3).map(({ html }) => html.slice(0, 120))}`);
}"""
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"
NO_PAGE = ("/outcome", "/pulse", "/file", ".css")
# Each page is read in light with every rule, and then with the rules that colour or width bears on.
LOOKS = [
    ("light", 1280, None),
    ("dark", 360, ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]),
]


@pytest.fixture(scope="session")
def axe():
    return (npm.install(Path(__file__).parent) / "axe.min.js").read_text()


async def faults_of(page, axe):
    await page.evaluate(OPEN_ALL)
    await page.evaluate(axe)
    faults = []
    for scheme, width, rules in LOOKS:
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size({"width": width, "height": 800})
        found = await page.evaluate(AXE, rules)
        if await page.evaluate("document.documentElement.scrollWidth") > width:
            found.append("it is wider than the screen")
        faults += [f"{page.url} ({scheme}, {width}): {each}" for each in found]
    return faults


async def fill(site, troubles):
    """Returns the path of each page, in a log that gives each something to show."""
    claim = await site.park("support", "claim", prompt="My lamp is broken.")
    seq = next(event.seq for event in await claim.events() if event.type == "claim")
    await site.park("shop", "order")
    await site.park("pay", "doubted")
    await site.park("pay", "declined", text="fail")
    await troubles.park("each", "many", invoices(2), tenant="acme", priority=1)
    troubles.bad.add("invoice-1")
    await troubles.park("mailing", "mail", invoices(6))
    await (await troubles.park("booking", "trip")).cancel(undo=True)
    film = await troubles.runtime.start("rendering", id="film", tenant="acme")
    books = await troubles.runtime.start("indexing", id="books")
    troubles.steps.put_nowait(12)
    await troubles.runtime.run("review").resume()
    await reaches(film, lambda now: now.seq > 1)
    await reaches(books, lambda now: now.progress)
    session = session_of(site.runtime)

    async def is_stalled():
        return (await session.row("review")).stall

    await until(is_stalled)
    await mark_restored(session.connection, {})
    token = await site.tokens.find(site.admin)
    link = make_link(token, "order", "ask", "1", time.time() + 600)
    runs = ["claim", "many", "mail&at=6", "books", "nobody"]
    lists = ["/?q=a", "/children?id=many", "/bulk?do=cancel&q=i", "/approvals", "/problems"]
    parts = ["/run/story?id=claim", "/run/map?id=mail&step=1", f"/run/request?id=claim&claim={seq}"]
    return ["/signin", link, *lists, *parts, "/workers", *(f"/run?id={each}" for each in runs)]


async def test_the_console(site, visit, axe, tmp_path):
    async with troubled(tmp_path) as troubles:
        paths, faults = await fill(site, troubles), []
        page = await visit("/", live=False)
        for path in paths:
            assert (await page.goto(site.url + path)).ok or "nobody" in path, path
            faults += await faults_of(page, axe)
    assert not faults, "\n".join(faults)
    routes = [route for part in console.PARTS for route in part.router.routes]
    pages = [each for each in routes if "GET" in each.methods and not each.path.endswith(NO_PAGE)]
    seen = [path.partition("?")[0] for path in paths]
    assert [each.path for each in pages if not any(map(each.path_regex.match, seen))] == []


async def test_the_published_site(site, browser, axe, tmp_path):
    await site.park("support", "claim", prompt="My lamp is broken.")
    await site.park("pay", "declined", text="fail")
    await site.park("parent", "family")
    folder, crashes = tmp_path / "site", [report(tmp_path, "pay", "it paid twice")]
    await publish(folder, site.runtime, "claim", "declined", "family", reports=crashes)
    files, faults = sorted(folder.rglob("*.html")), []
    assert len(files) >= 5
    async with await browser.new_context() as context:
        page = await context.new_page()
        for file in files:
            await page.goto(file.as_uri())
            faults += await faults_of(page, axe)
    assert not faults, "\n".join(faults)


async def test_the_check_finds_a_fault(page, axe):
    await page.set_content("<html lang=en><title>t</title><p style='color: #ddd'>Pale</p><input>")
    found = "\n".join(await faults_of(page, axe))
    assert "color-contrast" in found
    assert "label" in found


async def test_a_run_is_found_and_cancelled_by_keyboard_alone(site, page):
    run = await site.park("leave", "holiday")

    async def tab_to(target):
        for _ in range(40):
            await page.keyboard.press("Tab")
            if await target.evaluate("each => each === document.activeElement"):
                assert (
                    await target.evaluate("each => getComputedStyle(each).outlineStyle") != "none"
                )
                return
        pytest.fail(f"Tab does not reach {target}")

    await page.goto(f"{site.url}/signin")
    await expect(page.get_by_label("Token")).to_be_focused()
    await page.keyboard.insert_text(site.admin)
    await page.keyboard.press("Enter")
    await page.wait_for_url(f"{site.url}/")
    await tab_to(page.get_by_role("searchbox"))
    await page.keyboard.type("holi\n")
    await page.wait_for_url("**/?q=holi*")
    await tab_to(page.get_by_role("link", name="holiday"))
    await page.keyboard.press("Enter")
    await page.wait_for_url("**/run?id=holiday")
    for order, status in ("Pause", "paused"), ("Resume", "waiting"):
        await tab_to(page.get_by_role("button", name=order))
        await page.keyboard.press("Enter")
        await expect(page.locator("h1 .status")).to_have_text(status)
    await tab_to(page.get_by_text("Cancel…"))
    await page.keyboard.press("Enter")
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("button", name="Cancel this run")).to_be_hidden()
    await page.keyboard.press("Enter")
    await tab_to(page.get_by_role("button", name="Cancel this run"))
    await page.keyboard.press("Enter")
    await expect(page.locator("h1 .status")).to_have_text("cancelled")
    assert (await run.snapshot()).status == "cancelled"
