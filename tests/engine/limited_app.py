"""One place, which a run keeps until the file `open` exists. And a tick every second."""

import asyncio
import os
from pathlib import Path
from typing import TypedDict

from plait import END, START, Graph


class State(TypedDict, total=False):
    tick: float


limited = Graph("limited", State)


@limited.model(backoff=0.001)
async def hold(state, ctx):
    with open("ledger", "a") as ledger:
        ledger.write(f"{os.getpid()}\n")
    while not Path("open").exists():
        await asyncio.sleep(0.02)


limited.chain(START, hold, END)
limited.limit(concurrency=1)

ticking = Graph("ticking", State)
ticking.edge(START, END)
ticking.schedule(
    "* * * * * *", input=lambda tick: {"tick": tick.timestamp()}, missed="all", overlap="allow"
)
