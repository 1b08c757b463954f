"""A model whose first attempt stops in mid-sentence, and stays there."""

import asyncio
from typing import TypedDict

from plait import END, START, Graph


class Talk(TypedDict, total=False):
    text: str


graph = Graph("talk", Talk)


@graph.model(backoff=0.001)
async def talk(state, ctx):
    ctx.emit("Once \x1b[2J")
    if ctx.attempt == 1:
        await asyncio.Event().wait()
    ctx.emit("upon\na time")
    ctx.record(calls=["bulky"], model="fake")
    return {"text": "told"}


graph.chain(START, talk, END)
