"""Review each page in a child run, and answer the children's questions through the parent."""

import asyncio
from typing import Annotated

from pydantic import BaseModel

from plait import END, START, Graph, Runtime, append


class Review(BaseModel):
    page: str
    approved: bool = False


class Report(BaseModel):
    pages: list[str]
    kept: Annotated[list[str], append] = []


review = Graph("review", Review)
review.wait("approval", into="approved", ask=lambda s: f"Keep the {s.page}?")
review.chain(START, "approval", END)

graph = Graph("report", Report)
graph.child(
    "review",
    review,
    input=lambda state, page: {"page": page},
    output=lambda child: {"kept": [child.page] if child.approved else []},
)
graph.map(START, over=lambda s: s.pages, to="review", join=END)
graph.edge("review", END)


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph, {"pages": ["summary", "draft", "figures"]})
        for wait in (await run.settled()).waits:
            answer = "draft" not in wait.question
            print(wait.question, answer)
            await run.signal("approval", answer, step=wait.step)
        print("kept:", (await run.result()).kept)


if __name__ == "__main__":
    asyncio.run(main())
