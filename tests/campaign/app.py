"""The load: one step of every kind, a payment at the bank, and a row in the log's own database."""

import asyncio
import ctypes
import os
import signal
import threading
import time
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from plait import END, NOT_DONE, START, Context, Graph, append
from plait.graph.retriever import Passage
from tests.campaign.bank import Bank

WORK = 0.15  # bodies take a while, so that faults find them under way
bank = Bank(Path())
about_to_pay = threading.Event()


class Order(BaseModel):
    terms: str = ""
    done: Annotated[list[str], append] = []
    harm: str = ""  # what this order does to its worker: "body", "edge" or "gil"
    tag: str = ""  # under which that is announced, since an edge does not know its run
    traceable: bool = True  # the bank can look its payment up by key


def do_harm(state: Order) -> None:
    if state.harm != "edge" and not bank.lines(state.tag):
        about_to_pay.clear()
        about_to_pay.wait(30)  # the first time, at the worst moment for a neighbour
    bank.announce(state.tag)
    if state.harm == "gil":
        ctypes.PyDLL(None).sleep(int(os.environ["HOLD"]))
    else:
        os.kill(os.getpid(), signal.SIGKILL)


def is_free(state: Order) -> bool:
    if state.harm == "edge":
        do_harm(state)
    return False


class Shelf:
    async def retrieve(self, query: str) -> list[Passage]:
        await asyncio.sleep(WORK)
        return [Passage("Pay once.", "terms")]


graph = Graph("orders", Order)
graph.retrieve("look", Shelf(), query=lambda state: "terms", into="terms")
graph.sleep("rest", WORK)


@graph.model
async def assess(state: Order):
    await asyncio.sleep(WORK)
    return {"done": ["assess"]}


@graph.compute
def price(state: Order):
    time.sleep(WORK)
    if state.harm in ("body", "gil"):
        do_harm(state)
    return {"done": ["price"]}


@graph.tool
def pay(state: Order, ctx: Context):
    bank.announce("paying")
    about_to_pay.set()
    time.sleep(WORK)
    bank.pay(ctx.run_id, ctx.key)
    time.sleep(WORK)
    return {"done": ["pay"]}


@pay.reconcile(grace=float(os.environ.get("GRACE", 3)))
def find_payment(state: Order, ctx: Context):
    if not state.traceable:
        return None
    return {"done": ["pay"]} if bank.has_paid(ctx.key) else NOT_DONE


@graph.tool(transactional=True)
def book(state: Order, ctx: Context):
    ctx.db.execute(os.environ["INSERT"], ctx.run_id)
    bank.announce("booking")
    time.sleep(WORK if os.environ["PLAIT_LOG"].startswith("postgres") else 0)
    ctx.db.execute("SELECT 1")  # on a connection that may have failed meanwhile
    return {"done": ["book"]}


# The next release adds a node, which the workers that it replaces do not have.
added = [graph.compute(name="added")(lambda state: None)] if os.environ.get("NEXT_RELEASE") else []
graph.edge(price, END, when=is_free)
graph.chain(START, "look", assess, price, *added, "rest", pay, book, END)
