"""A flow whose worker is killed in mid-payment, or by the flow's own code."""

import asyncio
from pathlib import Path

from plait import END, START, Context, Graph
from tests.engine.lethal_app import State, do, write

graph = Graph("claims", State)


async def assess(ctx: Context) -> int:
    write("assessed", ctx)
    return 40


async def pay(amount: int, hangs: bool, ctx: Context) -> str:
    write("ledger", ctx)
    if hangs and not Path("gate").exists():
        await asyncio.Event().wait()
    return f"paid {amount}"


@graph.flow
async def settle(state: State, ctx: Context):
    amount = await ctx.call(assess, kind="model")
    do(state.harm)
    receipt = await ctx.call(pay, {"amount": amount, "hangs": state.gated})
    await ctx.ask("thanks", receipt)


graph.chain(START, settle, END)
