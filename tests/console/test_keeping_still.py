"""A live page changes nothing under the pointer."""

from playwright.async_api import expect

from tests.support.troubles import troubled

REFRESH = "new Promise(shown => document.dispatchEvent(new CustomEvent('sent', {detail: {shown}})))"
UNDER = "([x, y]) => document.elementFromPoint(x, y).closest('a, button')?.textContent"


async def rest_on(target):
    """Returns the pointer's place."""
    await target.hover()
    box = await target.bounding_box()
    return [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]


async def test_rows_neither_come_nor_go_at_the_pointer(site, visit):
    runs = {id: await site.park("leave", id) for id in "abc"}
    page = await visit("/?status=waiting", live=False)
    rows, link = (
        page.locator("tbody td:first-child a"),
        page.get_by_role("link", name="b", exact=True),
    )
    await rest_on(link)
    place = await link.bounding_box()
    await site.park("leave", "d")
    for run in runs.values():
        await run.cancel()
    await page.evaluate(REFRESH)
    assert await link.bounding_box() == place
    await expect(page.locator(".gone td:first-child a")).to_have_text(["c", "b"])
    await expect(page.locator("#held")).to_be_visible()
    await page.mouse.move(0, 0)
    await expect(rows).to_have_text(["d"])
    await expect(page.locator("#held")).to_be_hidden()


async def test_a_new_row_waits_while_the_others_change_in_place(site, visit):
    run = await site.park("leave", "a")
    page = await visit("/", live=False)
    pointer = await rest_on(page.get_by_role("link", name="a", exact=True))
    await site.park("leave", "b")
    await run.pause()
    await page.evaluate(REFRESH)
    await expect(page.locator("tbody .status")).to_have_text(["paused"])
    assert (await page.evaluate(UNDER, pointer), await page.evaluate("scrollY")) == ("a", 0)
    await page.mouse.move(0, 0)
    await expect(page.locator("tbody .status")).to_have_text(["waiting", "paused"])


async def test_a_button_keeps_its_place_while_what_is_above_it_comes_and_goes(
    site, visit, tmp_path
):
    failed = await site.park("pay", "f", text="fail")
    async with troubled(tmp_path) as troubles:
        await (stalled := troubles.runtime.run("review")).resume()
        page = await visit("/problems", viewport={"width": 900, "height": 1400})
        await expect(page.locator(".stalls")).to_have_count(1)
        retry = page.locator(".fails").get_by_role("button", name="Retry")
        await rest_on(retry)
        place = await retry.bounding_box()

        async def is_in_place():
            await page.evaluate(REFRESH)
            return abs((await retry.bounding_box())["y"] - place["y"]) < 1.5

        await stalled.cancel()
        assert await is_in_place()
        await expect(page.locator(".stalls")).to_have_count(0)
        await site.park("pay", "d")
        assert await is_in_place()
        await expect(page.locator(".doubts")).to_have_count(1)
    await failed.retry()
    assert await is_in_place()
    await expect(retry).to_be_disabled()


async def test_a_tap_does_not_land_on_what_has_just_slid_into_its_place(site, visit):
    await site.park("leave", "a")
    page = await visit("/", live=False, has_touch=True)
    box = await page.get_by_role("link", name="a", exact=True).bounding_box()
    await site.park("leave", "b")
    point = [box["x"] + 3, box["y"] + box["height"] / 2]
    assert await page.evaluate(f"point => {REFRESH}.then(() => ({UNDER})(point))", point) is None
    await page.get_by_role("link", name="b", exact=True).tap()
    await expect(page.locator("h1")).to_contain_text("b")
