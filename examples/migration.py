"""Move a parked run to a version in which a node and a field have new names."""

import asyncio
from typing import TypedDict

from plait import END, START, Graph, Runtime


class Before(TypedDict, total=False):
    euros: int
    approved: bool


class After(TypedDict, total=False):
    cents: int
    approved: bool


old = Graph("expense", Before)
old.chain(START, old.wait("approval", into="approved"), END)

graph = Graph("expense", After, version="2")
graph.chain(START, graph.wait("review", into="approved"), END)


def to_cents(state: dict) -> dict:
    state["cents"] = 100 * state.pop("euros")
    return state


async def main() -> None:
    async with Runtime(old) as runtime:
        parked = await runtime.start(old, {"euros": 12})
        await parked.settled()
    async with Runtime(graph) as runtime:
        run = runtime.run(parked.id)
        await run.migrate(graph, rename={"approval": "review"}, state=to_cents)
        await run.signal("review", True)
        print(await run.result())


if __name__ == "__main__":
    asyncio.run(main())
