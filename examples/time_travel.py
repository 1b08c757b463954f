"""Fork a finished run from just after its first step, with another amount."""

import asyncio
from typing import TypedDict

from plait import END, START, Graph, Runtime


class Order(TypedDict, total=False):
    amount: int
    handling: str


graph = Graph("order", Order)
price = graph.compute(lambda: {"amount": 40}, name="price")
routine = graph.compute(lambda: {"handling": "routine"}, name="routine")
careful = graph.compute(lambda: {"handling": "careful"}, name="careful")
graph.edge(START, price)
graph.edge(price, careful, when=lambda s: s["amount"] > 100)
graph.edge(price, routine)
graph.edge(routine, END)
graph.edge(careful, END)


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph)
        print("the run:", await run.result())
        priced = next(event for event in await run.events() if event.type == "outcome")
        fork = await run.fork(at=priced.seq, patch={"amount": 400}, reason="what if")
        print("its fork:", await fork.result())


if __name__ == "__main__":
    asyncio.run(main())
