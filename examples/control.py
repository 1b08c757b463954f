"""Stop before a payment, correct its amount, and carry on."""

import asyncio

from pydantic import BaseModel

from plait import END, START, Graph, Runtime


class Refund(BaseModel):
    amount: int
    paid: int = 0


graph = Graph("payout", Refund, deadline="3d")


@graph.tool
def pay(state: Refund):
    return {"paid": state.amount}


graph.chain(START, pay, END)


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph, {"amount": 1200}, breakpoints=["pay"])
        stopped = await run.settled()
        print(stopped.status, "with", stopped.state)
        await run.edit({"amount": 120}, by="finance", reason="a zero too many")
        await run.resume(by="finance")
        print("paid", (await run.result()).paid)


if __name__ == "__main__":
    asyncio.run(main())
