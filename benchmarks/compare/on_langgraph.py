"""Measure LangGraph with `durability="sync"`, which saves each step before the next starts."""

import asyncio
import operator
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import Annotated, Any, TypedDict

from langchain_core.messages import HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from .job import POOL, Job, Results, require_synced
from .langgraph_agent import build_agent
from .workloads import Workload, text, tool_results

# What the savers' own `from_conn_string` sets.
CONNECTION = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}


def extend(items: list[str], writes: Sequence[list[str]]) -> list[str]:
    return [*items, *(item for write in writes for item in write)]


class State(TypedDict):
    steps: int
    size: int
    items: Annotated[list[str], operator.add]


class DeltaState(TypedDict):
    steps: int
    size: int
    items: Annotated[list[str], DeltaChannel(extend)]


# These take `Any`: from a state's type in a hint, LangGraph would declare its channels again.
def produce(state: Any) -> dict[str, Any]:
    return {"items": [text(state["size"])]}


def again(state: Any) -> str:
    return "think" if len(state["items"]) < state["steps"] else END


def spread(state: Any) -> list[Send]:
    return [Send("act", {"size": state["size"]}) for _ in range(state["steps"])]


def build(job: Job) -> dict[str, Any]:
    def fitted(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The async API would send a plain function to a thread."""

        async def coroutine(state: Any) -> Any:
            return function(state)

        return function if job.threads else coroutine

    schema = DeltaState if job.delta else State
    chain = StateGraph(schema)
    chain.add_node("think", fitted(produce))
    chain.add_node("act", fitted(produce))
    chain.add_edge(START, "think")
    chain.add_edge("think", "act")
    chain.add_conditional_edges("act", fitted(again), ["think", END])

    fan = StateGraph(schema)
    fan.add_node("act", fitted(produce))
    fan.add_conditional_edges(START, fitted(spread), ["act"])
    fan.add_edge("act", END)
    return {"chain": chain.compile(), "map": fan.compile(), "agent": build_agent(job)}


# A saver holds a lock around every query. So on PostgreSQL each run gets a saver of its own, over
# a shared pool, and runs commit in parallel. SQLite has one writer anyway.
def blocking_savers(job: Job, stack: AsyncExitStack) -> Callable[[], Any]:
    if job.sqlite_file:
        saver = stack.enter_context(SqliteSaver.from_conn_string(job.sqlite_file))
        saver.setup()
        require_synced(saver.conn.execute("PRAGMA synchronous").fetchone()[0])
        return lambda: saver
    pool = stack.enter_context(ConnectionPool(job.url, min_size=POOL, kwargs=CONNECTION))
    pool.wait()
    PostgresSaver(pool).setup()
    return lambda: PostgresSaver(pool)


async def async_savers(job: Job, stack: AsyncExitStack) -> Callable[[], Any]:
    if job.sqlite_file:
        saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(job.sqlite_file))
        await saver.setup()
        [(level,)] = await saver.conn.execute_fetchall("PRAGMA synchronous")
        require_synced(level)
        return lambda: saver
    pool = AsyncConnectionPool(job.url, min_size=POOL, kwargs=CONNECTION, open=False)
    await stack.enter_async_context(pool)
    await pool.wait()
    await AsyncPostgresSaver(pool).setup()
    return lambda: AsyncPostgresSaver(pool)


async def main(job: Job) -> None:
    graphs = build(job)
    async with AsyncExitStack() as stack:
        saver = blocking_savers(job, stack) if job.threads else await async_savers(job, stack)

        def invoke(workload: Workload) -> Any:
            graph = graphs[workload.shape].copy({"checkpointer": saver()})
            state = {"steps": workload.steps, "size": workload.size, "items": []}
            if workload.shape == "agent":
                state = {"messages": [HumanMessage(workload.prompt)]}
            config = {
                "configurable": {"thread_id": str(uuid.uuid4())},
                "recursion_limit": 2 * workload.steps + 10,
            }
            return (graph.invoke if job.threads else graph.ainvoke)(
                state, config, durability="sync"
            )

        async def perform(workload: Workload) -> Results:
            runs = [workload] * workload.runs
            if job.threads:
                with ThreadPoolExecutor(workload.runs) as threads:
                    states = list(threads.map(invoke, runs))
            else:
                states = await asyncio.gather(*map(invoke, runs))
            if workload.shape == "agent":
                return [tool_results([m.content for m in state["messages"]]) for state in states]
            return [state["items"] for state in states]

        await job.time(perform)


if __name__ == "__main__":
    asyncio.run(main(Job.load()))
