"""In Chromium: what a question shows, its form, and finding it."""

import base64
from dataclasses import asdict
from decimal import Decimal

from playwright.async_api import expect

from plait.web import paging
from plait.web.console import search

DOT = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


async def test_a_form_finds_all_errors_at_once_and_stores_what_was_typed(desk, new_page):
    run, page = await desk.park("book"), await new_page(timezone_id="Europe/Berlin")
    await desk.open(page, "/approvals")
    field, send = page.get_by_label, page.get_by_role("button", name="Send")
    await expect(page.locator("form > .field:not(fieldset):has(.needed) label")).to_have_text(
        ["Name", "Seats", "Price"]
    )
    await field("Seats").fill("")
    await field("Price").fill("1,5")
    await field("Weight").fill("1234567890123456.78")
    await field("Day").press_sequentially("01")  # half a date
    await field("Count").fill("0")
    await send.press("Enter")
    await expect(page.locator(".field .error:not(:empty)")).to_have_text(
        [
            "Fill this in.",
            "Fill this in.",
            "Must be a number, such as 1200.50, with no commas or spaces.",
            "Too many digits: this would be rounded to 1234567890123456.8.",
            "Give a whole date, such as 2030-01-31.",
            "Fill this in.",
            "Must be 1 or more.",
        ]
    )
    await expect(field("Name")).to_be_focused()

    typed = {"Name": "Bo", "Seats": "9007199254740993", "Price": "1234567890123456.78"}
    typed |= {"Weight": "", "Leaves": "2030-07-01T09:30", "Guests": "Cy\nDi, Jr"}
    for label, text in (typed | {"Item": "tea", "Count": "", "Day": "2030-01-31"}).items():
        await field(label, exact=True).fill(text)
    await field("Day").hover()
    await page.mouse.wheel(0, 100)
    await field("Time zone").select_option("Europe/Berlin")
    await field("dinner").press("Space")
    await page.get_by_role("button", name="Add an item").press("Enter")
    for key in *"cake", "Tab", "3":
        await page.keyboard.press(key)
    await send.press("Enter")
    assert (await run.result(30)).booking.model_dump(mode="json") == {
        "name": "Bo",
        "seats": 9007199254740993,
        "price": "1234567890123456.78",
        "weight": None,
        "day": "2030-01-31",
        "leaves": "2030-07-01T09:30:00+02:00",
        "guests": ["Cy", "Di, Jr"],
        "meals": ["dinner"],
        "lines": [{"item": "tea", "count": 1}, {"item": "cake", "count": 3}],
    }


async def test_a_question_shows_every_digit_its_files_and_its_deadline(desk, page):
    scan = await desk.runtime.save(DOT, name="scan.gif")
    bill, other = [await desk.runtime.save(it, name="bill.txt") for it in (b"12", b"other")]
    numbers = [10**30 + 1, str(Decimal("1234567890123456.78")), 1e22, str(Decimal("1e3"))]
    about = {"numbers": numbers, "scan": asdict(scan), "bills": [{"file": asdict(bill)}]}
    run = await desk.park("yes", about=about)
    for address in None, await desk.link(run):
        await page.context.clear_cookies()
        await (page.goto(address) if address else desk.open(page, "/approvals"))
        await expect(page.locator("li > .text")).to_have_text(
            [f"1{'0' * 29}1", "1234567890123456.78", f"1{'0' * 22}", "1E+3 which is 1000"]
        )
        await expect(page.get_by_alt_text("scan.gif")).to_have_js_property("naturalWidth", 1)
        async with page.expect_download() as begun:
            await page.get_by_role("link", name="bill.txt").press("Enter")
        assert (await (await begun.value).path()).read_bytes() == b"12"
    assert (await page.request.get(f"{address}?file={other.id}")).status == 404
    assert "/signin" in (await page.request.get(f"{desk.url}/file?id={bill.id}")).url
    await desk.park("soon", "soon")
    await expect(await desk.open(page, "/run?id=soon")).to_contain_text("Closes in 72 hours, at 2")


async def test_a_question_in_a_map_names_its_item_but_not_to_an_outsider(desk, page):
    await desk.park("each", about=["Ann", "Bo"])
    cards = await desk.open(page, "/approvals?q=bo")
    await expect(cards.locator(".question .text")).to_have_text(["Send it?", "Bo"])
    await page.goto(await desk.link(await desk.park("each", "one", about=["Cy"])))
    await expect(cards.locator(".question .text")).to_have_text(["Send it?"])


async def test_approvals_are_counted_searched_and_filtered(desk, page, monkeypatch):
    for number, name in enumerate(["Ann Lee", "Bo", "ann ray"]):
        await desk.park("yes", f"r{number}", about={"customer": name})
    await desk.park("soon", "board", about="Ann")
    runs, count = (await desk.open(page, "/approvals")).locator("header a"), page.locator("#count")
    await expect(count).to_have_text("4 questions are waiting.")
    await page.get_by_label("Search").fill("ANN")
    await page.keyboard.press("Enter")
    await expect(count).to_have_text("4 questions are waiting. 3 match.")
    await page.get_by_label("Only those").press("Space")
    await page.get_by_role("button", name="Filter").press("Enter")
    await expect(runs).to_have_text(["r0", "r2"])
    for limit in (paging, "SIZE", 1), (search, "READ", 2):
        with monkeypatch.context() as patched:
            patched.setattr(*limit)
            await page.goto(f"{desk.url}/approvals?q=ann&graph=yes")
            await expect(runs).to_have_text(["r0"])
            await page.get_by_role("link", name="Next page").press("Enter")
            await expect(runs).to_have_text(["r2"])
    await expect(count).to_contain_text("1 matches among the 2 searched for this page.")
