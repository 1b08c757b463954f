"""A chat whose webhook starts the run or signals it, and may deliver a message twice."""

import asyncio
from typing import Annotated

from pydantic import BaseModel

from plait import END, START, Graph, Runtime, append


class Chat(BaseModel):
    said: Annotated[list[str], append] = []


graph = Graph("chat", Chat)
graph.wait("inbox", into="said", mailbox=True)
graph.edge(START, "inbox")
graph.edge("inbox", END, when=lambda s: s.said[-1] == "bye")
graph.edge("inbox", "inbox")

DELIVERIES = [("m1", "hello"), ("m1", "hello"), ("m2", "where is my order?"), ("m3", "bye")]


async def main() -> None:
    async with Runtime(graph) as runtime:
        for message, text in DELIVERIES:
            run = await runtime.start(graph, id="C-1", signal=("inbox", [text]), signal_id=message)
        print((await run.result()).said)


if __name__ == "__main__":
    asyncio.run(main())
