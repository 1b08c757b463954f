"""The graphs of every case, for the embedded runtime and for `plait worker`."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BaseModel

from benchmarks.compare.graphs import chain, fan
from benchmarks.compare.workloads import text
from plait import END, START, Context, Graph, add
from plait.agents import Message, Model, Request, agent
from plait.agents.base import Progress

TURN = 20  # steps of `endless` for each message, with the wait
TOKENS = 20  # in a `speech`


class Mirror(Model):
    """Unlike `ScriptedModel`, it neither keeps nor reads the history, so any growth is Plait's."""

    async def complete(self, request: Request, progress: Progress) -> Message:
        reply = request.messages[-1]["content"][::-1]
        progress.text(reply)
        return {"role": "assistant", "content": reply}


chat = agent("chat", Mirror("mirror"), chat=True)


class Parked(BaseModel):
    due: float = 0
    answer: str = ""
    woke: float = 0


async def wake(state: Parked) -> dict[str, Any]:
    return {"woke": time.time()}


question = Graph("question", Parked)
question.wait("approval", into="answer", ask="May I?")
question.tool(wake)
question.chain(START, "approval", "wake", END)

timer = Graph("timer", Parked)
timer.sleep("rest", lambda state: datetime.fromtimestamp(state.due, UTC))
timer.tool(wake)
timer.chain(START, "rest", "wake", END)


async def speak(state: Parked, ctx: Context) -> None:
    """Each token is the time at which it was emitted. No outcome hurries the last one along."""
    for _ in range(TOKENS):
        ctx.emit(time.time())
        await asyncio.sleep(0.11)


speech = Graph("speech", Parked)
speech.chain(START, speech.wait("cue", into="answer"), speech.model(speak), END)


class Counter(BaseModel):
    message: str = ""
    ticks: Annotated[int, add] = 0


async def tick(state: Counter) -> dict[str, Any]:
    return {"ticks": 1}


endless = Graph("endless", Counter, max_steps=None)
endless.wait("inbox", into="message", mailbox=True)
endless.tool(tick)
endless.chain(START, "inbox", "tick")
endless.edge("tick", "tick", when=lambda state: state.ticks % (TURN - 1) != 0)
endless.edge("tick", "inbox")


class Draft(BaseModel):
    text: str = ""
    size: int = 0  # of each new text; with none, the first is kept
    steps: int = 0
    done: Annotated[int, add] = 0


async def revise(state: Draft) -> dict[str, Any]:
    return {"done": 1} | ({"text": text(state.size)} if state.size else {})


drafts = Graph("drafts", Draft)
drafts.model(revise)
drafts.edge(START, "revise")
drafts.edge("revise", "revise", when=lambda state: state.done < state.steps)
drafts.edge("revise", END)


class Level(BaseModel):
    below: int = 0
    climbed: int = 0


nest = Graph("nest", Level)
nest.child(
    "inner",
    nest,
    input=lambda state: {"below": state.below - 1},
    output=lambda inner: {"climbed": inner.climbed + 1},
)
nest.edge(START, "inner", when=lambda state: state.below > 0)
nest.edge(START, END)
nest.edge("inner", END)

errand = Graph("errand", Counter)
errand.chain(START, *(errand.tool(tick, name=name) for name in ("one", "two", "three")), END)

ALL = (chain, fan, chat, question, timer, endless, drafts, nest, speech, errand)
