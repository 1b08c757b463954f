"""A trip has no flight, so its hotels are released, last first, and someone is told."""

import asyncio

from pydantic import BaseModel

from plait import END, START, Context, Fail, Graph, Runtime


class Trip(BaseModel):
    cities: list[str]


graph = Graph("trip", Trip)


@graph.tool
def book(state: Trip, ctx: Context):
    print(f"booked {ctx.item} as {ctx.key}")


@book.undo
def release(state: Trip, ctx: Context):
    print(f"released {ctx.item}, booking {ctx.undoes}")


@graph.tool
def fly(state: Trip):
    raise Fail("no seats")


@graph.on_failure
def tell(state: Trip, ctx: Context):
    print("told the travel desk:", ctx.error)


graph.map(START, over=lambda s: s.cities, to=book, join=fly, concurrency=1)
graph.chain(book, fly, END)


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph, {"cities": ["Lisbon", "Porto"]})
        print("the run has", (await run.settled()).status)


if __name__ == "__main__":
    asyncio.run(main())
