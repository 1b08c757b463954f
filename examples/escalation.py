"""The team lead does not answer in time, so the question goes to a director."""

import asyncio

from pydantic import BaseModel

from plait import END, START, Graph, NotAllowed, Runtime


class Expense(BaseModel):
    urgent: bool = False
    approved: bool = False


graph = Graph("expense", Expense)
graph.wait(
    "lead",
    into="approved",
    allow="lead",
    timeout=lambda s: 0.2 if s.urgent else "3d",
    on_timeout="director",
)
graph.wait("director", into="approved", allow="director")
graph.chain(START, "lead", END)
graph.edge("director", END)


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph, {"urgent": True})
        async for event in run.follow():
            if (event.type, event.node) == ("question", "director"):
                try:
                    await run.signal("director", True, roles=["lead"])
                except NotAllowed as refusal:
                    print("the lead is refused:", refusal)
                await run.signal("director", True, roles=["director"], by="head-office")
        print("approved:", (await run.result()).approved)


if __name__ == "__main__":
    asyncio.run(main())
