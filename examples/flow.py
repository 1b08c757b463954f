"""A claim settled by ordinary code, in which each call is a durable step. The models are stand-ins.

    python examples/flow.py

or, a step at a time:

    plait run examples/flow.py --input '{"items": ["lamp", "mirror"]}' --id C-2
    plait signal C-2 approval true --by finance
    plait run examples/flow.py --id C-2
    plait show C-2
"""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from plait import END, NOT_DONE, START, Context, Graph, Runtime

LEDGER = Path("payments.txt")  # the bank: asked twice, it pays twice


def payments() -> list[str]:
    return LEDGER.read_text().splitlines() if LEDGER.exists() else []


async def assess(item: str) -> int:
    return 20 * len(item)


def pay(amount: int, ctx: Context) -> str:
    receipt = f"{amount} paid as {ctx.key}"
    with LEDGER.open("a") as file:
        print(receipt, file=file)
    return receipt


def find_payment(ctx: Context):
    """Asked when nobody can say how an attempt of `pay` ended."""
    return next((receipt for receipt in payments() if ctx.key in receipt), NOT_DONE)


class Claim(BaseModel):
    items: list[str]
    receipt: str | None = None


graph = Graph("claim", Claim)


@graph.flow
async def settle(state: Claim, ctx: Context):
    prices = [ctx.call(assess, {"item": item}, kind="model") for item in state.items]
    amount = sum(await asyncio.gather(*prices))
    if amount <= 100 or await ctx.ask("approval", f"Refund {amount}?", answer=bool):
        return {"receipt": await ctx.call(pay, {"amount": amount}, reconcile=find_payment)}


graph.chain(START, settle, END)


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph, {"items": ["lamp", "mirror"]}, id="C-1")
        for wait in (await run.settled()).waits:
            print(wait.question, "Finance approves.")
            await run.signal("approval", True, by="finance")
        print((await run.result()).receipt)


if __name__ == "__main__":
    asyncio.run(main())
