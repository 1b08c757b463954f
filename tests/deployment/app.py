"""A graph that needs every role. Its tool has no `reconcile`, so a lost attempt stays in doubt."""

import asyncio
import os
from pathlib import Path
from typing import TypedDict

from plait import END, START, Context, Graph, Passage


class State(TypedDict, total=False):
    approved: bool
    found: list[Passage]


async def work(state: State) -> None:
    """If the test has asked, one body of this process stays under way until it is let go."""
    try:
        held = Path(f"hold-{os.getpid()}").rename(f"held-{os.getpid()}")
    except FileNotFoundError:
        return await asyncio.sleep(0.2)
    while held.exists():
        await asyncio.sleep(0.02)


async def pay(state: State, ctx: Context) -> None:
    with Path("ledger").open("a") as ledger:
        ledger.write(f"{ctx.run_id}\n")
    await work(state)


class Shelf:
    async def retrieve(self, query: str) -> list[Passage]:
        await work({})
        return []


graph = Graph("everything", State)
graph.chain(
    START,
    graph.retrieve("search", Shelf(), query=lambda state: "terms", into="found"),
    graph.model(work, name="think"),
    graph.wait("approval", into="approved"),
    graph.tool(pay),
    graph.compute(work, name="total"),
    END,
)
