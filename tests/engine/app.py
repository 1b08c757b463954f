"""The graphs that the workers run. Their tools write to a ledger in the working folder."""

import itertools
import os
import threading
import time
from pathlib import Path

from pydantic import BaseModel

from plait import END, NOT_DONE, START, Context, Graph

STEPS = [f"pay{number}" for number in range(10)]
_calls = itertools.count(1)


class State(BaseModel):
    gated: str = ""  # the step that waits for the file `gate`
    approved: bool = False


def write(ctx: Context, file: str = "ledger") -> None:
    with open(file, "a") as ledger:
        ledger.write(f"{ctx.run_id} {ctx.step}\n")


def pay(state: State, ctx: Context):
    """From the call numbered HANG_AT on, it hangs: even calls before paying, and odd ones after."""
    call = next(_calls)
    hangs = call >= int(os.environ.get("HANG_AT", 1 << 62))
    if ctx.step == state.gated:
        write(ctx, "at-gate")
        while not Path("gate").exists():
            time.sleep(0.01)
    if not hangs or call % 2:
        write(ctx)
    if hangs:
        Path(f"hung-{os.getpid()}").touch()
        threading.Event().wait()


def find_payment(state: State, ctx: Context):
    paid = Path("ledger").read_text().splitlines()
    return {} if f"{ctx.run_id} {ctx.step}" in paid else NOT_DONE


def payments(name: str, steps: list[str], *, reconcile: bool = False) -> Graph[State]:
    graph = Graph(name, State)
    for step in steps:
        tool = graph.tool(name=step)(pay)
        if reconcile:
            tool.reconcile(grace=0.5)(find_payment)
    graph.chain(START, *steps, END)
    return graph


plain = payments("plain", STEPS)
reconciled = payments("reconciled", STEPS, reconcile=True)
single = payments("single", STEPS[:1])

desk = Graph("desk", State)
desk.model(name="assess")(lambda state: None)
desk.wait("approval", into="approved")
desk.tool(pay)
desk.chain(START, "assess", "approval", "pay", END)

hurried = Graph("hurried", State)
hurried.wait("approval", into="approved", timeout=3, on_timeout="pay")
hurried.tool(pay)
hurried.chain(START, "approval", END)
hurried.edge("pay", END)
