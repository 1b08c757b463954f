"""A console, and one Chromium for the session.

The browser belongs to the session's event loop. So every test of this folder runs in that loop,
and an async fixture must say `@pytest_asyncio.fixture(loop_scope="session")`.
"""

import os
import shutil
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from plait.web.access import COOKIE
from tests.support.console import serving
from tests.support.desk import working

expect.set_options(timeout=30_000)


def pytest_collection_modifyitems(items):
    for item in items:
        if pytest_asyncio.is_async_test(item) and item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.asyncio(loop_scope="session"), append=False)


@pytest_asyncio.fixture(loop_scope="session")
async def site(tmp_path):
    async with serving(tmp_path) as site:
        yield site


@pytest_asyncio.fixture(loop_scope="session")
async def desk(site, tmp_path):
    async with working(site, tmp_path) as desk:
        yield desk


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "Install Chromium (apt-get install chromium), or set CHROMIUM to its path."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="session")
async def new_page(browser, site):
    """Opens a page with cookies of its own. Its options are those of Playwright's `new_page`."""
    pages, faults = [], []

    async def new_page(**options):
        pages.append(page := await browser.new_page(**options))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
        page.on("request", lambda sent: sent.url.startswith(site.url) or faults.append(sent))
        return page

    yield new_page
    for page in pages:
        await page.context.close()
    assert not faults


@pytest_asyncio.fixture(loop_scope="session")
async def page(new_page):
    return await new_page()


@pytest.fixture
def visit(site, new_page):
    """Opens a path in a new page, signed in. Unless it is `live`, it does not update itself."""

    async def visit(path, *, live=True, **options):
        page = await new_page(**options)
        await page.context.add_cookies([{"name": COOKIE, "value": site.admin, "url": site.url}])
        if not live:
            await page.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")
        await page.goto(site.url + path)
        return page

    return visit
