"""The console in Chromium."""

import time

from playwright.async_api import expect

from plait.store.links import make_link
from tests.support.console import MARKUP


async def test_an_approvers_day(site, page):
    run = await site.park("support", "claim", prompt=MARKUP)
    await page.goto(f"{site.url}/signin#{site.admin}")
    await page.get_by_role("link", name="claim").click()
    assert site.admin not in page.url + await page.evaluate("document.cookie")
    await expect(page.locator(".message.user")).to_contain_text(MARKUP)

    # An edit, by keyboard. Enter in a field must not approve.
    await page.get_by_text("Edit the arguments").press("Enter")
    await page.get_by_label("amount").fill("3")
    await page.keyboard.press("Enter")
    await page.get_by_label("amount").fill("30")
    await page.get_by_role("button", name="Approve").press("Enter")
    await expect(page.locator(".draft")).to_contain_text("Your money is on its way.")
    site.model.go.set()
    await expect(page.locator("h1 .status")).to_have_text("completed")
    await expect(page.locator(".draft, article:not(.over)")).to_have_count(0)
    await expect(page.locator("#conversation")).to_contain_text("Refunded 30 for A-7.")
    await expect(page.locator("#usage")).to_contain_text("cost 0.0")
    await expect(page.locator(".node.tool.taken")).to_have_count(1)
    await expect(page.locator(".node.compute:not(.taken)")).to_have_count(0)
    await run.result(30)

    # Questions come and go around what is being typed.
    first, shop = await site.park("leave", "first"), await site.park("shop", "order")
    taken = await site.park("leave", "taken")
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.get_by_role("link", name="Approvals").click()
    cards = page.locator("article")
    await cards.last.get_by_label("Reason").fill("too slow")
    await page.get_by_label("Note").fill("half a thou")
    await first.signal("ask", True)
    await taken.signal("ask", True)
    last = await site.park("leave", "last")
    await expect(cards.last.locator("header a")).to_have_text("last")
    order, late = (cards.filter(has=page.get_by_role("link", name=n)) for n in ("order", "taken"))
    await page.keyboard.type("ght")
    await expect(page.get_by_label("Note")).to_have_value("half a thought")
    await expect(late).to_contain_text("What you typed was not used.")
    await expect(late.get_by_label("Reason")).to_have_value("too slow")

    # A refusal is shown in place.
    await page.get_by_label("Size").select_option("large")
    await page.get_by_label("Count").fill("0")
    await page.get_by_role("button", name="Send").click()
    await expect(order).to_contain_text("Must be 1 or more.")
    await page.get_by_label("Count").fill("2")
    await page.get_by_role("button", name="Send").click()
    assert (await shop.result(30)).order.note == "half a thought"

    for path in "/", "/run?id=claim", "/approvals", "/problems", "/workers":
        await page.goto(site.url + path)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    token, [wait] = await site.tokens.find(site.admin), (await last.snapshot()).waits
    await page.goto(site.url + make_link(token, "last", "ask", wait.step, time.time() + 600))
    await page.get_by_role("button", name="Reject").click()
    await expect(page.get_by_role("alert")).to_contain_text("Rejected.")
    assert (await last.result(30)).ok is False


async def test_an_uploaded_page_never_runs(site, page):
    script = b"<script>document.title = 1</script>"
    file = await site.runtime.save(script, name=MARKUP, media_type="text/html")
    await site.park("leave", "page", text="Go?", page=file)
    await page.goto(f"{site.url}/signin#{site.admin}")
    await page.get_by_role("link", name="page", exact=True).click()
    await expect(page.locator("main")).to_contain_text(file.id)
    await expect(page.locator("main img")).to_have_count(0)

    url = f"{site.url}/api/v1/files/{file.id}"
    assert (await page.goto(url)).status == 401  # the console's cookie does not open it
    await page.set_extra_http_headers({"Authorization": f"Bearer {site.admin}"})
    async with page.expect_download() as begun:
        await page.evaluate("url => { location.href = url + '?again' }", url)
    assert (await (await begun.value).path()).read_bytes() == script
    assert await page.title() != "1"
