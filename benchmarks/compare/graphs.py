"""The workloads as Plait graphs, for the embedded runtime and for `plait worker`."""

from typing import Annotated, Any, TypedDict

from benchmarks.compare.workloads import text
from plait import END, START, Graph, append


class State(TypedDict):
    steps: int
    size: int
    items: Annotated[list[str], append]


async def produce(state: State) -> dict[str, Any]:
    return {"items": [text(state["size"])]}


chain = Graph("chain", State, max_steps=None)
chain.model(produce, name="think")
chain.tool(produce, name="act")
chain.chain(START, "think", "act")
chain.edge("act", "think", when=lambda state: len(state["items"]) < state["steps"])
chain.edge("act", END)

fan = Graph("map", State)
fan.tool(produce, name="act")
fan.map(START, over=lambda state: range(state["steps"]), to="act", join=END)
fan.edge("act", END)
