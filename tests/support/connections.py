"""What the checks of logins, TLS, poolers and clusters share."""

import asyncio
import traceback

import asyncpg
import pytest

from plait import END, START, Client, Context, Graph
from plait.protocol.errors import InvalidSetting
from tests.support.backends import Backend
from tests.support.graphs import State, serve


async def sql(url, text):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        return [tuple(row) for row in await connection.fetch(text)]
    finally:
        await connection.close()


async def works(log, broker, namespace, *, runs=1, statements=("SELECT 1",)):
    """Take runs through a transactional tool to their end, and erase one."""
    graph = Graph("connected", State)

    @graph.tool(transactional=True, attempts=1)
    async def write(state: State, ctx: Context):
        for statement in statements:
            await ctx.db.execute(statement)

    graph.chain(START, write, END)
    async with asyncio.timeout(60), serve(Backend("", log, broker, namespace), graph) as runtime:
        started = await asyncio.gather(*(runtime.start(graph, {}) for _ in range(runs)))
        await asyncio.gather(*(run.result() for run in started))
        await started[0].erase()


async def refusal(*secrets, log, broker="memory://", namespace="unused"):
    """`InvalidSetting` is what a starting worker does not wait out."""
    with pytest.raises(InvalidSetting) as caught:
        async with Client(log=log, broker=broker, namespace=namespace):
            pass
    told = "".join(traceback.format_exception(caught.value))
    assert not any(secret in told for secret in secrets)
    return str(caught.value)
