"""Tools that go on until they are cancelled, and a model whose first reply never ends."""

import asyncio
import time
from typing import TypedDict

from plait import END, START, Graph
from plait.agents import Model, Price


class Job(TypedDict, total=False):
    plain: str
    awaited: str


jobs, talk = Graph("jobs", Job), Graph("talk", Job)


@jobs.tool(heartbeat="1m")
def plain(state, ctx):
    while not ctx.cancelled:
        ctx.progress(f"{ctx.labels['file']} \x1b[2J")
        time.sleep(0.01)
    return {"plain": "stopped"}


@jobs.tool
async def awaited(state, ctx):
    while not ctx.cancelled:
        ctx.progress(0.5)
        await asyncio.sleep(0.01)
    return {"awaited": "stopped"}


class FakeModel(Model):
    async def complete(self, request, progress):
        progress.usage.input_tokens = 100
        progress.text("word" * 10)
        if request.messages[0]["content"] == "1":
            await asyncio.Event().wait()
        progress.usage.output_tokens = 12
        return {"role": "assistant", "content": "word" * 10}


@talk.model(backoff=0.001)
async def speak(state, ctx):
    await FakeModel("fake", price=Price(input=1e6, output=1e6))(ctx, str(ctx.attempt))


jobs.fork(START, to=[plain, awaited], join=END)
for each in (plain, awaited):
    jobs.edge(each, END)
talk.chain(START, speak, END)
