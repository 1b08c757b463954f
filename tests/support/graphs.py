"""Small graphs, and ways to read what their runs did."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel

from plait import END, START, Event, Graph, Run, Runtime, Snapshot, add, append
from tests.support.backends import Backend
from tests.support.waiting import until

PATIENCE = 30


class State(BaseModel):
    text: str = ""
    count: Annotated[int, add] = 0
    notes: Annotated[list[str], append] = []
    approved: bool = False


def single(body: Callable[..., Any], kind: str = "tool", **options: Any) -> tuple[Graph, Any]:
    """A graph of one node, named "work", and that node."""
    graph = Graph("single", State)
    node = getattr(graph, kind)(body, **{"name": "work", "backoff": 0.001, **options})
    graph.chain(START, node, END)
    return graph, node


def note(graph: Graph, name: str, **options: Any) -> str:
    """Add a node that appends its own name to the notes."""
    graph.compute(lambda: {"notes": [name]}, name=name, **options)
    return name


def serve(backend: Backend, *graphs: Graph, **options: Any) -> Runtime:
    return Runtime(*graphs, **backend.settings, **{"drain": 1, **options})


async def settle(runtime: Runtime, graph: Graph, input: Any = None) -> tuple[Run, Snapshot]:
    run = await runtime.start(graph, input)
    return run, await run.settled(PATIENCE)


async def reaches(run: Run, condition: Callable[[Snapshot], object]) -> Snapshot:
    async def met() -> Snapshot | None:
        snapshot = await run.snapshot()
        return snapshot if condition(snapshot) else None

    return await until(met)


async def logged(run: Run, type: str) -> list[Event]:
    return [event for event in await run.events() if event.type == type]


async def results(run: Run) -> list[str]:
    return [event.data["result"] for event in await logged(run, "outcome")]
