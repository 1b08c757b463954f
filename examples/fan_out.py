"""Count the words of several pages at once, two at a time, and join the results in order."""

from typing import Annotated

from pydantic import BaseModel

import plait
from plait import END, START, Context, Graph, append


class Report(BaseModel):
    pages: list[str]
    counts: Annotated[list[int], append] = []
    summary: str = ""


graph = Graph("fan_out", Report)


@graph.compute
def count(state: Report, ctx: Context):
    return {"counts": [len(ctx.item.split())]}


@graph.compute
def summarise(state: Report):
    return {"summary": f"{sum(state.counts)} words; by page, {state.counts}"}


graph.map(START, over=lambda state: state.pages, to=count, join=summarise, concurrency=2)
graph.chain(count, summarise, END)

if __name__ == "__main__":
    print(plait.run(graph, {"pages": ["over and under", "three", "strands make a plait"]}).summary)
