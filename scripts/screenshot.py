"""Run an agent that pays two refunds, and take a picture of its page in the console.

The model is a script. It and the tools pause for about as long as real ones would.
"""

import asyncio
import os
import shutil
import socket
import sys
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from playwright.async_api import async_playwright

from plait import Context, Runtime
from plait.agents import Approval, Price, Request, ScriptedModel, agent, tool
from plait.client.session import session_of
from plait.store.tokens import SCOPES, Tokens
from plait.web.app import create_app

PROMPT = "My lamp (A-7) and my mirror (B-2) both arrived broken."
REPLIES = [
    [("refund", {"order": "A-7", "amount": 140}), ("refund", {"order": "B-2", "amount": 25})],
    "I am sorry about that. I have refunded 120 for the lamp and 25 for the mirror.",
]


async def reply(request: Request) -> Any:
    await asyncio.sleep(1.2)
    return REPLIES[len(request.messages) > 1]


@tool(approval=Approval(allow="finance", when=lambda amount: amount > 100), idempotent=True)
async def refund(order: str, amount: int, ctx: Context) -> str:
    """Pay a customer back."""
    await asyncio.sleep(0.6)
    if order == "B-2" and ctx.attempt == 1:
        raise ConnectionError("the bank hung up")
    return f"Refunded {amount} for order {order}."


async def photograph(url: str, token: str, path: str) -> None:
    async with async_playwright() as playwright:
        chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page(viewport={"width": 1280, "height": 706})
        await page.goto(f"{url}/signin#{token}")
        await page.get_by_role("link", name="ticket-4471").click()
        await page.wait_for_url("**/run?*")
        await page.screenshot(path=path)


async def main(folder: str, path: str) -> None:
    support = agent("support", ScriptedModel(reply, price=Price(300, 1500)), tools=[refund])
    async with Runtime(support, log=f"sqlite:///{folder}/plait.db") as runtime:
        run = await runtime.start(support, {"prompt": PROMPT}, id="ticket-4471", by="customer")
        await run.settled()
        await asyncio.sleep(5)
        edit = {"approve": True, "arguments": {"order": "A-7", "amount": 120}}
        await run.signal("approval", edit, by="desk", roles=["finance"])
        await run.result()
        token = await Tokens(session_of(runtime).store.database).create("desk", SCOPES)
        server = uvicorn.Server(uvicorn.Config(create_app(runtime), log_config=None, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            try:
                await photograph(f"http://127.0.0.1:{listener.getsockname()[1]}", token, path)
            finally:
                server.should_exit = True
                await serving


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(folder, sys.argv[1]))
