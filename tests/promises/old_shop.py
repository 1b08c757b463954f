"""A program that every release runs.

As a script, it leaves a run in each state and waits to be killed. Until the file `mended` exists,
some of its tools fail, and others never return. Each effect is a line in the file `ledger`.
"""

import asyncio
import json
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from plait import END, NOT_DONE, START, Context, Fail, Graph, Runtime, append
from plait.agents import ScriptedModel, agent, tool

CASES = ("finished", "parked", "failed", "in-doubt", "in-a-map", "in-a-child")


def ledger() -> list[list[str]]:
    return [*map(json.loads, Path("ledger").read_text().splitlines())]


def act(ctx: Context, what: str) -> None:
    with Path("ledger").open("a") as file:
        print(json.dumps([ctx.run_id.partition("::")[0], what, ctx.key]), file=file)


async def once_mended() -> None:
    while not Path("mended").exists():
        await asyncio.sleep(0.02)


class Order(BaseModel):
    case: str
    packed: Annotated[list[str], append] = []
    approved: bool = False
    receipt: str | None = None


shop, payout = Graph("shop", Order), Graph("payout", Order)


@shop.tool(idempotent=True)
async def pack(state: Order, ctx: Context):
    if ctx.key not in (key for *_, key in ledger()):
        act(ctx, ctx.item)
    if state.case == "in-a-map" and ctx.item != "a":
        await once_mended()
    return {"packed": [ctx.item]}


@payout.tool
async def pay(state: Order, ctx: Context):
    if state.case == "failed" and not Path("mended").exists():
        raise Fail("declined")
    act(ctx, "pay")
    if state.case == "in-doubt":
        raise ConnectionError("the reply was lost")
    if state.case == "in-a-child":
        await once_mended()
    return {"receipt": ctx.key}


@pay.reconcile(grace=0.1)
def find_payment(state: Order, ctx: Context):
    if state.case == "in-doubt":
        return None
    return {"receipt": ctx.key} if ctx.key in (key for *_, key in ledger()) else NOT_DONE


payout.chain(START, pay, END)
shop.map(START, over=lambda _: [*"abcde"], to=pack, join="approval", concurrency=2)
shop.edge(pack, "approval")
shop.wait("approval", into="approved")
shop.child(
    "payout", payout, input=lambda s: {"case": s.case}, output=lambda c: {"receipt": c.receipt}
)
shop.chain("approval", "payout", END)


@tool
async def credit(order: str, ctx: Context) -> str:
    act(ctx, order)
    if order == "slow":
        await once_mended()
    return f"Credited {order}."


calls = [("credit", {"order": "quick"}), ("credit", {"order": "slow"})]
clerk = agent("clerk", ScriptedModel([calls, "Done."]), tools=[credit])


async def has_acted(run: str, what: str) -> None:
    while [run, what] not in (line[:2] for line in ledger()):
        await asyncio.sleep(0.02)


async def leave_runs() -> None:
    Path("ledger").touch()
    async with Runtime(shop, clerk, lease=2) as runtime:
        for case in CASES:
            run = await runtime.start(shop, {"case": case}, id=case)
            if case == "in-a-map":
                await has_acted(case, "c")
                continue
            await run.settled()
            if case != "parked":
                await run.signal("approval", True)
                await (has_acted(case, "pay") if case == "in-a-child" else run.settled())
        run = await runtime.start(clerk, {"prompt": "Credit both."}, id="agent")
        await has_acted("agent", "slow")
        while "credit" not in (await run.snapshot()).path:
            await asyncio.sleep(0.02)
        while (await runtime.run("finished").events())[-1].type != "seal":
            await asyncio.sleep(0.02)
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(leave_runs())
