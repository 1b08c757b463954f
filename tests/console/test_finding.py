"""Finding runs, and giving an order to all that were found, in Chromium."""

import re

import httpx
from playwright.async_api import expect

from plait.web.console import bulk, finding
from tests.support.troubles import invoices, troubled


def listed(page):
    return page.locator("#runs td:first-child a")


async def test_search_by_part_of_an_id_or_a_label(site, visit):
    for id, customer in ("order-1042", "Ada Lovelace"), ("order-77", "100%"), ("refund-1042", "x"):
        await site.runtime.start("leave", id=id, labels={"customer": customer}, tenant=id[:5])
    page = await visit("/")
    search = page.get_by_role("searchbox")
    for text, found in [
        ("104", ["refund-1042", "order-1042"]),
        (" lovel ", ["order-1042"]),
        ("%", ["order-77"]),
    ]:
        await search.fill(text)
        await search.press("Enter")
        await expect(listed(page)).to_have_text(found)
    await search.fill("1042")
    await page.get_by_label("Tenant").fill("order")
    await search.press("Enter")
    await expect(listed(page)).to_have_text(["order-1042"])
    await page.goto(f"{site.url}/?id=order-77")
    await expect(page.locator("h1")).to_contain_text("order-77")


async def test_children_are_in_order_all_reachable_and_off_the_list(
    site, visit, tmp_path, monkeypatch
):
    monkeypatch.setattr(finding, "CHILDREN", 8)
    async with troubled(tmp_path) as troubles:
        await troubles.park("each", "many", invoices(12))
        await (child := troubles.runtime.run("many::1.10.1")).signal("ask", True)
        await child.result(30)
    steps = [f"one at step 1.{index}.1" for index in range(12)]
    page = await visit("/")
    await expect(listed(page)).to_have_text(["many", "review"])
    await page.get_by_role("link", name="many").press("Enter")
    await expect(page.locator(".children a")).to_have_text(steps[:10])
    await page.get_by_role("link", name="All 12").press("Enter")
    await expect(page.locator(".children a")).to_have_text(steps[:8])
    await page.get_by_role("link", name="Next page").press("Enter")
    await expect(page.locator(".children a")).to_have_text(steps[8:])
    await page.get_by_role("link", name="1 completed").press("Enter")
    await expect(page.locator(".children a")).to_have_text([steps[10]])

    await page.goto(f"{site.url}/?graph=one")
    await page.get_by_role("link", name="List them").press("Enter")
    await expect(listed(page)).to_have_count(12)


async def statuses(site):
    return {run.id: run.status for run in await site.runtime.runs()}


async def test_a_bulk_order_reaches_exactly_the_runs_that_it_showed(site, visit):
    runs = {id: await site.park("leave", id) for id in ("a-1", "a-2", "a-3", "a-done", "b-1")}
    await runs["a-done"].signal("ask", True)
    await runs["a-done"].result(30)
    page = await visit("/")
    await expect(page.locator("#bulk")).to_have_count(0)
    await page.goto(f"{site.url}/?q=a-")
    before = await statuses(site)
    await page.get_by_role("link", name="Cancel…").press("Enter")
    await expect(page.locator("h1")).to_have_text("Cancel 3 runs?")
    await expect(listed(page)).to_have_text(["a-1", "a-2", "a-3"])
    await expect(page.locator("#counts")).to_contain_text(re.compile("4 runs.*1 needs", re.S))
    assert await statuses(site) == before

    await site.park("leave", "a-late")
    await runs["a-2"].signal("ask", True)
    await runs["a-2"].result(30)
    await page.get_by_label("Reason").fill("a bad import")
    await page.get_by_role("button", name="Cancel 3 runs").dblclick()
    await expect(page.locator("h1")).to_have_text("Cancelled 2 runs")
    await expect(listed(page)).to_have_text(["a-1", "a-3"])
    await expect(page.locator("#refused a")).to_have_text(["a-2"])
    changed = {"a-1": "cancelled", "a-2": "completed", "a-3": "cancelled", "a-late": "waiting"}
    assert await statuses(site) == before | changed
    said = (await runs["a-1"].events())[-1].payload
    assert (said["by"], said["reason"]) == ("finance-desk", "a bad import")


async def test_a_bulk_order_says_what_it_leaves_out(site, visit, monkeypatch):
    monkeypatch.setattr(bulk, "MOST", 2)
    await site.park("pay", "doubted")
    page = await visit("/bulk?do=retry&status=in_doubt")
    await expect(page.locator("h1")).to_have_text("No run can be retried")
    await expect(page.locator("#refused")).to_contain_text("could repeat an effect")
    await expect(page.locator("main form")).to_have_count(0)

    runs = [await site.park("leave", id) for id in "abc"]
    await page.goto(f"{site.url}/bulk?do=pause&graph=leave")
    await expect(page.locator("#unchecked")).to_contain_text("1 more run will not be touched")
    await page.get_by_role("button", name="Pause 2 runs").press("Enter")
    await expect(page.locator("h1")).to_have_text("Paused 2 runs")
    await runs[0].resume()
    await page.reload()  # which sends the form again
    await expect(page.locator("h1")).to_have_text("No run was paused")
    assert [(await run.settled(30)).status for run in runs] == ["waiting", "paused", "waiting"]


async def test_a_bulk_order_needs_a_filter_the_scope_and_a_true_form(site):
    await site.park("leave", "r")
    path, headers = "/bulk?do=cancel&q=r", {"origin": site.url}
    async with httpx.AsyncClient(base_url=site.url, headers=headers, trust_env=False) as web:
        for token, code in (await site.tokens.create("reader", ["read"]), 403), (site.admin, 422):
            await web.post("/signin", data={"token": token})
            key = re.search(r'name="key" value="(\w+)"', (await web.get("/")).text)[1]
            assert (await web.get("/bulk?do=cancel")).status_code == code
            for runs in "", "[]", '{"": 0}':
                assert (await web.post(path, data={"key": key, "runs": runs})).status_code == code
        assert (await web.post(path, data={"runs": '{"r": 0}'})).status_code == 403
        for bad in "/?q=%00", "/children?id=r&page=-1", "/bulk?do=pause&label=x":
            assert (await web.get(bad)).status_code == 422
        assert (await web.get("/children?id=nobody")).status_code == 404
    assert await statuses(site) == {"r": "waiting"}
