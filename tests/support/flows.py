"""A graph that is one flow."""

from typing import Any

from pydantic import BaseModel

from plait import END, START, Graph
from plait.testing import sandbox


class Note(BaseModel):
    given: Any = None
    out: Any = None


def flow_graph(function, *, version="1", max_steps=10_000, **options):
    graph = Graph("notes", Note, version=version, max_steps=max_steps)
    graph.chain(START, graph.flow(function, **options), END)
    return graph


async def outcome(function, **options):
    graph = flow_graph(function, **options)
    async with sandbox(graph, auto_skip=True) as runtime:
        return (await (await runtime.start(graph)).result(60)).out
