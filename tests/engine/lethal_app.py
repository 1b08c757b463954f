"""Graphs in which one run, whose `harm` is set, kills, blocks or freezes its process."""

import ctypes
import os
import signal
import time
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from plait import END, NOT_DONE, START, Context, Graph


def do(harm: str) -> bool:
    if Path("mended").exists():
        return True
    if harm == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if harm == "block":
        time.sleep(3600)
    if harm == "freeze":
        ctypes.PyDLL(None).sleep(3600)  # it keeps the GIL
    return True


def write(file: str, ctx: Context) -> None:
    with open(file, "a") as ledger:
        ledger.write(f"{ctx.run_id}\n")


class State(BaseModel):
    harm: str = ""
    gated: bool = False


def harmful(state):
    return do(state.harm)


def parse(state: State, ctx: Context):
    time.sleep(0.2)  # long enough for others to die with it
    do(state.harm)


def pay(state: State, ctx: Context):
    write("begun", ctx)
    time.sleep(0.2)
    while state.gated and not Path("gate").exists():
        time.sleep(0.001)
    write("ledger", ctx)


def declare(name: str, state: type = State) -> Graph:
    graph = Graph(name, state)
    graph.tool(pay)
    return graph


body = declare("body")
body.chain(START, body.compute(parse), "pay", END)

edge = declare("edge")
edge.edge(START, "pay", when=harmful)
edge.edge(START, END)
edge.edge("pay", END)

after = declare("after")
after.edge(START, "pay")
after.edge("pay", END, when=harmful)
after.edge("pay", END)

sleep = declare("sleep")
sleep.chain(START, sleep.sleep("nap", lambda state: harmful(state) and 0), "pay", END)


class Checked(State):
    harm: Annotated[str, AfterValidator(lambda harm: do(harm) and harm)] = ""


validator = declare("validator", Checked)
validator.chain(START, "pay", END)

bank = Graph("bank", State)
bank.chain(START, payment := bank.tool(pay), END)


@payment.reconcile(grace=0.1)
def find_payment(state: State, ctx: Context):
    Path("ledger").touch()
    return {} if ctx.run_id in Path("ledger").read_text().split() else NOT_DONE
