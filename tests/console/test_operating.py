"""What an operator sees of a run and does to it, in Chromium."""

import re

import pytest_asyncio
from playwright.async_api import expect

from plait import Runtime
from plait.admin.restore import clear_marks, mark_restored
from plait.client.session import session_of
from plait.machine.fold import Fold
from plait.store.store import Store
from plait.web.console import maps, standing
from plait.web.console.moments import Moments
from tests.support.graphs import reaches
from tests.support.troubles import invoices, rendering, troubled
from tests.support.waiting import until


@pytest_asyncio.fixture(loop_scope="session")
async def troubles(site, tmp_path):
    async with troubled(tmp_path) as troubles:
        yield troubles


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def test_a_double_click_on_pause_pauses(site, visit):
    run = await site.park("leave", "r")
    page = await visit("/run?id=r")
    place = await button(page, "Pause").bounding_box()
    await button(page, "Pause").click()
    await expect(page.locator("h1 .status")).to_have_text("paused")
    await expect(page.locator("#toast")).to_have_text("Paused.")
    # However slow the second click is, it finds the same button.
    assert await button(page, "Pause").bounding_box() == place
    await expect(button(page, "Pause")).to_be_disabled()
    await page.mouse.click(place["x"] + 20, place["y"] + 10)
    await button(page, "Resume").dblclick()
    await expect(page.locator("h1 .status")).to_have_text("waiting")
    await button(page, "Pause").dblclick()
    await expect(page.locator("h1 .status")).to_have_text("paused")
    orders = [event.type for event in await run.events() if event.type in ("pause", "resume")]
    assert orders == ["pause", "resume", "pause"]


async def test_an_order_that_changes_nothing_says_so(site, visit):
    run = await site.park("leave", "r")
    page = await visit("/run?id=r", live=False)
    await run.pause()
    await button(page, "Pause").press("Enter")
    await expect(page.locator("#toast")).to_have_text("Nothing was changed. The run is paused.")


async def test_a_slow_undo_is_shown_as_undoing_and_a_failed_one_as_a_problem(troubles, visit):
    run = await troubles.park("booking", "trip")
    page = await visit("/run?id=trip")
    await page.get_by_text("Cancel…").press("Enter")
    await expect(page.locator("#cancel")).to_contain_text("can be undone: book.")
    await page.get_by_label("Undo the tools").press("Space")
    await button(page, "Cancel this run").press("Enter")
    await expect(page.locator("#toast")).to_contain_text("is being undone")
    await expect(page.locator("h1 .status")).to_have_text("undoing")
    await page.get_by_role("link", name="Runs").press("Enter")
    await expect(page.get_by_role("row", name="trip")).to_contain_text("undoing")

    troubles.bad.add("room")
    troubles.go.set()
    await run.settled(30)
    await page.get_by_role("link", name="Problems").press("Enter")
    await expect(page.locator(".fails")).to_contain_text(re.compile("undo failed.*hotel", re.S))
    troubles.bad.clear()
    await button(page, "Retry").press("Enter")
    await expect(page.locator("#no-failures")).to_be_visible()
    await page.goto(page.url.replace("problems", "run?id=trip"))
    await expect(page.locator("h1 .status")).to_have_text("cancelled")
    await expect(page.locator("#undone")).to_be_visible()


async def test_the_failed_item_of_a_map_is_named(troubles, visit):
    run = await troubles.park("mailing", "mail", invoices(200))
    await until(lambda: has_nothing_under_way(troubles, "mail"))
    for path, where in ("/problems", ".fails"), ("/run?id=mail", "#progress"):
        page = await visit(path)
        await expect(page.locator(where)).to_contain_text("139 of 200 done, 1 failed")
        await expect(page.locator(where)).to_contain_text("Item 137 failed at send")
        await expect(page.locator(f"{where} .item pre")).to_have_text("invoice-137")
    await expect(page.locator("#progress .item")).to_be_in_viewport()
    await page.get_by_role("link", name="Item 137").press("Enter")
    await expect(page.locator("#strand")).to_contain_text("invoice-137")
    troubles.bad.clear()
    await button(page, "Retry").click()
    assert len((await reaches(run, lambda now: now.status == "completed")).state["sent"]) == 200


async def test_the_failed_item_is_still_named_after_an_undo(troubles, visit, monkeypatch):
    monkeypatch.setattr(maps, "PAGE", 4)
    troubles.bad.add("invoice-1")
    await troubles.park("recalling", "mail", invoices(9))
    page = await visit("/problems")
    await expect(page.locator(".fails")).to_contain_text("have been undone")
    await expect(page.locator(".fails")).to_contain_text("3 of 9 done, 1 failed")
    await expect(page.locator(".fails .item pre")).to_have_text("invoice-1")


async def has_nothing_under_way(troubles, run):
    return not (await session_of(troubles.runtime).row(run)).tally


async def test_an_event_in_a_strand_shows_that_strands_state(troubles, visit):
    run = await troubles.park("mailing", "mail", invoices(3))
    [seq] = [e.seq for e in await run.events() if (e.type, e.step) == ("outcome", "1.1.1")]
    page = await visit(f"/run?id=mail&at={seq}")
    state = page.locator("#state")
    await expect(state.locator("h2")).to_have_text(f"State after event {seq}, in strand 1.1")
    await expect(state.locator("#strand")).to_contain_text("Its item is invoice-1.")
    await expect(state.locator("dt:has-text('changed') + dd")).to_have_text('[ "invoice-1" ]')
    await page.get_by_role("link", name="Back to now").press("Enter")
    await expect(state.locator("dt:text-is('sent') + dd")).to_contain_text("invoice-2")


async def test_an_open_page_of_an_ended_run_does_not_fold_it_again(troubles, visit, monkeypatch):
    await troubles.park("mailing", "mail", invoices(3))
    page = await visit("/run?id=mail&at=4", live=False)
    monkeypatch.delattr(Store, "checkpoints")  # with which folding a run anew begins
    assert (await page.reload()).ok
    monkeypatch.delattr(Store, "pages")
    pulse = await page.request.get(page.url.replace("run?", "run/pulse?"))
    assert (await pulse.json())["stamp"] == await page.locator("main").get_attribute("data-stamp")


async def test_the_state_at_an_event_is_folded_once(troubles, monkeypatch):
    await troubles.park("mailing", "mail", invoices(3))
    session, moments, applied = session_of(troubles.runtime), Moments(), []
    row, apply = await session.row("mail"), Fold.apply
    monkeypatch.setattr(Fold, "apply", lambda fold, e: (applied.append(e.seq), apply(fold, e)))
    for seq in 4, 4, 5, 2:
        assert (await moments.after(session, row, seq)).run.seq == seq
    assert applied == [1, 2, 3, 4, 5, 1, 2]


async def test_a_pool_with_no_worker_is_named_with_its_command(troubles, visit, tmp_path):
    for id, tenant in ("film", "acme"), ("clip", "acme"), ("still", None):
        run = await troubles.runtime.start("rendering", id=id, tenant=tenant, priority=1)
        await reaches(run, lambda now: now.seq > 1)
    command = "plait worker APP --pool 'big gpu'"
    problems, workers = await visit("/problems"), await visit("/workers")
    await expect(problems.locator("#stuck code")).to_have_text(command)
    await expect(problems.locator("#stuck")).to_contain_text("3 steps waiting")
    await expect(workers.locator("#alerts code")).to_have_text(command)
    shares = workers.locator("#backlog tbody tr")
    await expect(shares).to_have_text([re.compile(r"acme\s*2"), re.compile(r"the rest\s*1")])
    await workers.get_by_role("link", name="Runs").press("Enter")
    await expect(workers.locator("#runs .status.warn")).to_have_text(["no worker"] * 3)
    await problems.get_by_role("link", name="film").press("Enter")
    await expect(problems.locator("#unserved")).to_contain_text("serves the node 'render'")
    await expect(problems.locator("#unserved code")).to_have_text(command)
    await expect(problems.locator("h1 .status")).to_have_text("no worker")
    await expect(problems.locator("#heading")).to_contain_text("tenant acme · priority 1")
    async with Runtime(rendering(), log=f"sqlite:///{tmp_path}/plait.db", pools=["big gpu"]):
        await expect(problems.locator("h1 .status")).to_have_text("completed")
    await expect(problems.locator("#unserved")).to_have_count(0)


async def test_a_stalled_run_is_a_problem(troubles, visit, monkeypatch):
    await (run := troubles.runtime.run("review")).resume()
    await until(lambda: is_stalled(troubles, run.id))
    page = await visit("/problems")
    await expect(page.locator("#stuck .stalls")).to_contain_text("'check'")
    await expect(button(page, "Retry")).to_have_count(0)
    monkeypatch.setattr(standing, "LETHAL", "does not have")  # as if only a retry could end it
    await page.reload()
    await expect(button(page, "Retry")).to_have_count(1)
    await page.get_by_role("link", name="review").press("Enter")
    await expect(page.locator("h1 .status")).to_have_text("stalled")
    await run.cancel()
    await expect(page.locator("h1 .status")).to_have_text("cancelled")


async def is_stalled(troubles, run):
    return (await session_of(troubles.runtime).row(run)).stall


async def test_retry_is_offered_only_where_the_log_takes_it(site, troubles, visit):
    troubles.go.set()
    await site.park("pay", "doubted")
    await site.park("pay", "failed", text="fail")
    await troubles.park("booking", "undone", invoices(1))
    page = await visit("/problems")
    await expect(page.locator(".fails h3")).to_have_text(["undone", "failed"])
    await expect(page.locator("article", has=button(page, "Retry")).locator("h3")).to_have_text(
        "failed"
    )
    for id, count in ("doubted", 0), ("undone", 0), ("review", 0), ("failed", 1):
        await page.goto(f"{site.url}/run?id={id}")
        await expect(button(page, "Retry")).to_have_count(count)
    await button(page, "Retry").press("Enter")
    await expect(page.locator("h1 .status")).to_have_text("completed")


async def test_progress_is_shown_as_it_is_reported(troubles, visit):
    await troubles.runtime.start("indexing", id="books")
    page = await visit("/run?id=books")
    for pages in 12, 345:
        troubles.steps.put_nowait(pages)
        await expect(page.locator("#progress dd")).to_have_text(str(pages))
    await button(page, "Pause").press("Enter")
    await expect(page.locator("#toast")).to_contain_text("Paused. 1 step is still under way")
    troubles.steps.put_nowait(0)
    await expect(page.locator("#progress")).to_have_count(0)


async def test_the_mark_of_a_restore_is_shown_until_it_is_cleared(site, visit):
    await site.park("leave", "it's old")
    connection = session_of(site.runtime).connection
    await mark_restored(connection, {})
    await site.park("leave", "new")
    page = await visit("/problems")
    await page.locator("#marked").get_by_role("link", name="1 run").press("Enter")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("it's old.*restored", re.S)])
    await page.get_by_role("link", name="it's old").press("Enter")
    await expect(page.locator("#marked code")).to_contain_text("""--clear 'it'"'"'s old'""")
    await clear_marks(connection.store, None, {})
    await expect(page.locator("#marked")).to_have_count(0)
