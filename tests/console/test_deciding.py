"""In Chromium: whoever answers is told what the log holds, and no card moves meanwhile."""

from decimal import Decimal

import pytest
from playwright.async_api import expect

from tests.support.desk import update

REFUND = "refund", {"order": "A-7", "amount": 140, "fee": 1}
PLACE = "it => [it.offsetLeft, it.offsetTop, it.offsetWidth]"


def button(within, name):
    return within.get_by_role("button", name=name)


async def test_an_edit_is_checked_named_and_safe_from_the_wheel(desk, page):
    run = await desk.call(REFUND)
    await page.set_viewport_size({"width": 360, "height": 500})
    card = await desk.open(page, "/approvals")
    await page.get_by_text("Edit the arguments").press("Enter")
    amount = page.get_by_label("amount")
    await amount.fill("59.99")
    await button(card, "Approve").press("Enter")
    await expect(amount).to_have_accessible_description("Must be a whole number.")
    await expect(amount).to_be_focused()
    assert await desk.count(run, "answer") == 0

    place = await button(card, "Reject").evaluate(PLACE)
    await page.get_by_label("fee").fill("1234567890123456.78")
    assert await button(card, "Reject").evaluate(PLACE) == place
    await amount.fill("30")
    await amount.hover()
    before = await page.evaluate("scrollY")
    await page.mouse.wheel(0, -120)
    await page.wait_for_function("before => scrollY < before", arg=before)
    await button(card, "Approve with amount 30, fee 1234567890123456.78").click()
    await expect(card.get_by_role("alert")).to_have_text(
        "Approved, with amount 30 in place of 140; fee “1234567890123456.78” in place of 1."
    )
    await run.result(30)
    assert desk.paid == [("A-7", Decimal("1234567890123486.78"))]


async def test_an_edit_that_only_the_tool_can_refuse_is_not_called_a_success(desk, page):
    run = await desk.call(REFUND)
    card = await desk.open(page, "/run?id=r")
    await page.get_by_text("Edit the arguments").press("Enter")
    await page.get_by_label("amount").fill("13")
    await button(card, "Approve").press("Enter")
    await expect(card.get_by_role("alert")).to_contain_text(
        "The call was not made, as the tool refused the edit: amount: 13 is unlucky."
    )
    await run.result(30)
    assert desk.paid == []


@pytest.mark.parametrize("way", ["console", "link", "link without scripts"])
async def test_a_validators_refusal_is_shown_with_what_was_typed(desk, new_page, way):
    run, page = await desk.park("book"), await new_page(java_script_enabled="without" not in way)
    await (desk.open(page, "/approvals") if way == "console" else page.goto(await desk.link(run)))
    await page.get_by_label("Name").fill("Bo")
    await page.get_by_label("Seats").fill("13")
    await button(page, "Send").press("Enter")
    await expect(page.get_by_label("Seats")).to_have_accessible_description("13 is unlucky.")
    await expect(page.get_by_role("alert")).to_contain_text("Your answer was sent back.")
    await expect(page.get_by_label("Name")).to_have_value("Bo")
    await page.get_by_label("Seats").fill("12")
    await button(page, "Send").press("Enter")
    await expect(page.locator("main")).to_contain_text("Answered: name “Bo”, seats 12,")
    assert (await run.result(30)).booking.seats == 12


async def test_those_who_come_second_see_who_won_and_no_card_moves(desk, new_page):
    run = await desk.call(REFUND)
    await desk.park("yes", "next")
    pages = winner, loser, watcher, outsider = [await new_page() for _ in range(4)]
    for page, name in zip(pages, ("dana", "eli", "flo"), strict=False):
        await desk.open(page, "/approvals", name)
    await outsider.goto(await desk.link(run))
    await loser.route("**/approvals", lambda route: route.abort())  # it has not caught up
    place = await watcher.locator("article").last.bounding_box()
    await winner.get_by_text("Edit the arguments").press("Enter")
    await winner.get_by_label("amount").fill("30")
    await button(winner, "Approve").first.press("Enter")
    await run.result(30)

    won = "Approved by dana, with amount 30 in place of 140."
    await button(loser, "Reject").first.press("Enter")
    await expect(loser.get_by_role("alert").first).to_have_text(f"{won} Your answer was not used.")
    await update(watcher)
    await expect(watcher.get_by_role("alert").first).to_have_text(won)
    await expect(button(watcher, "Approve")).to_have_count(1)
    assert await watcher.locator("article").last.bounding_box() == place
    await button(watcher, "Dismiss").press("Enter")
    await expect(watcher.locator("article")).to_be_focused()
    await button(outsider, "Approve").press("Enter")
    await expect(outsider.get_by_role("alert")).to_have_text(
        "Someone else answered first. Your answer was not used."
    )
    assert desk.paid == [("A-7", 31)]


async def lose_next_post(page, *, arrives):
    async def lose(route):
        if arrives:
            await route.fetch()
        await route.abort()

    await page.route(lambda url: "since=" in url and "/outcome" not in url, lose, times=1)


@pytest.mark.parametrize("by_link", [False, True])
async def test_a_lost_reply_ends_in_the_true_outcome(desk, page, by_link):
    run = await desk.call(REFUND)
    await (page.goto(await desk.link(run)) if by_link else desk.open(page, "/approvals"))
    await page.get_by_label("Reason").fill("checked")
    await lose_next_post(page, arrives=False)
    await button(page, "Approve").press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("Your answer was not recorded.")
    assert await desk.count(run, "answer") == 0
    await lose_next_post(page, arrives=True)
    await button(page, "Approve").press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("Approved.")
    await run.result(30)
    assert desk.paid == [("A-7", 141)]


async def test_a_form_outlives_a_pause_and_not_a_cancel(desk, page):
    run, other = await desk.park("yes"), await desk.park("yes", "other")
    cards = await desk.open(page, "/approvals")
    await cards.first.get_by_label("Reason").fill("fine")
    await run.pause()
    await other.cancel()
    await update(page)
    await expect(cards.first).to_contain_text("This run is paused.")
    await expect(cards.last).to_contain_text("This was withdrawn. The run has been cancelled.")
    await run.resume()
    await update(page)
    await expect(cards.first).not_to_contain_text("paused")
    await expect(cards.first.get_by_label("Reason")).to_have_value("fine")
    await run.pause()
    await button(cards.first, "Approve").dblclick()
    await expect(cards.first.get_by_role("alert")).to_have_text(
        "Approved. The run is paused, and goes on when it is resumed."
    )
    await run.resume()
    assert (await run.result(30)).ok is True


async def test_a_message_to_a_busy_or_paused_chat_shows_as_queued(desk, page):
    run = await desk.park("talk")
    card = await desk.open(page, "/run?id=r")
    box, queued = card.get_by_label("Your message"), card.locator(".queued .text")

    async def say(text):
        await box.fill(text)
        await button(card, "Send").press("Enter")
        await expect(box).to_have_value("")
        await expect(card.locator("[aria-busy]")).to_have_count(0)

    await say("one")
    await desk.thinking.wait()
    await lose_next_post(page, arrives=True)
    await say("two")
    await expect(queued).to_have_text(["two"])
    await expect(page.get_by_text("one", exact=True)).to_have_count(1)  # in the story
    desk.may_reply.set()
    await expect(queued).to_have_count(0)
    await run.settled(30)
    await run.pause()
    await say("three")
    await expect(queued).to_have_text(["three"])
    await expect(card).to_contain_text("The run is paused")
    await expect(box).to_be_focused()
    await run.resume()
    await expect(queued).to_have_count(0)
    messages = (await run.settled(30)).state["messages"]
    assert [it["content"] for it in messages if it["role"] == "user"] == ["one", "two", "three"]


async def test_a_message_that_a_validator_refuses_stays_in_its_box(desk, page):
    await desk.park("numbers")
    box = (await desk.open(page, "/run?id=r")).get_by_label("Your message")
    await box.fill("13")
    await button(page, "Send").press("Enter")
    await expect(box).to_have_accessible_description("13 is unlucky.")
    await expect(box).to_have_value("13")


async def test_an_answer_to_a_mailboxs_question_is_never_queued(desk, page):
    run = await desk.park("drafts")
    card = await desk.open(page, "/run?id=r")
    await page.route("**/run/pulse*", lambda route: route.abort())  # it has not caught up
    await page.route("**/run?*", lambda route: route.abort())
    await run.pause()
    await run.signal("ask", False, step="1", by="dana")
    await button(card, "Approve").press("Enter")
    await expect(card.get_by_role("alert")).to_contain_text("Rejected by dana.")
    assert await desk.count(run, "signal") == 0


async def test_doubts_say_which_call_they_are_and_take_one_result(desk, page):
    run = await desk.call(("pay", {"order": "A-1"}), ("pay", {"order": "B-2"}))
    cards = await desk.open(page, "/problems")
    first, second = (cards.filter(has_text=f"dropped for {it}") for it in ("A-1", "B-2"))
    await expect(first.locator(".question")).to_contain_text("A-1")
    await expect(second.locator(".question")).to_contain_text("B-2")
    await expect(second.locator("header")).to_contain_text("step 1~1-2")
    await first.get_by_text("give its result").press("Enter")
    await expect(first.locator("details").get_by_role("textbox")).to_have_count(1)
    await first.get_by_label("Result").fill("receipt 77")
    await button(first, "It did not").press("Enter")
    await expect(first).to_contain_text("Only a call that happened has a result.")
    await lose_next_post(page, arrives=True)
    await button(first, "It happened").press("Enter")
    await expect(first.get_by_role("alert")).to_contain_text("with the result “receipt 77”.")
    await button(second, "It did not").press("Enter")
    await expect(second.get_by_role("alert")).to_contain_text("it did not happen. The call")
    assert "receipt 77" in (await run.result(30)).messages[2]["content"]
    assert desk.paid == [("B-2", None)]


async def test_a_doubt_says_what_will_really_happen(desk, page):
    runs = [await desk.park("billing", id, about=id) for id in ("gone", "typed", "taken")]
    await page.set_viewport_size({"width": 800, "height": 2000})
    cards = await desk.open(page, "/problems")
    gone, typed, taken = map(cards.nth, range(3))
    await expect(gone).to_contain_text("The call will be made again.")
    await runs[0].cancel()
    await runs[2].resolve(happened=True, result=5, by="dana")
    await update(page)
    never = "The call will not be made again, since the run is cancelled."
    await expect(gone).to_contain_text(never)
    await button(gone, "It did not").press("Enter")
    await expect(gone.get_by_role("alert")).to_have_text(f"Recorded: it did not happen. {never}")
    await expect(taken).to_contain_text("Resolved by dana: it happened, with the result 5.")
    await button(typed, "It happened").press("Enter")
    await expect(typed.get_by_label("Result")).to_have_accessible_description("Fill this in.")
    await page.keyboard.type("42")
    await button(typed, "It happened").press("Enter")
    assert (await runs[1].result(30)).receipt == 42
    assert ((await runs[0].settled(30)).status, desk.paid) == ("cancelled", [])
