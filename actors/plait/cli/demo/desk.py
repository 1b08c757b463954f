"""The refund desk that the demo's workers run."""

import os
import threading
from pathlib import Path
from typing import Any, Final

from pydantic import BaseModel

from plait import END, NOT_DONE, START, Context, FolderRetriever, Graph, Passage
from plait.cli.demo import ledger

# A worker that has this variable pays, makes the file that it names, and never hears back. That
# holds open the moment between an effect and its record, so that the kill cannot miss it.
HANG: Final = "REFUND_DESK_HANG"


class Ticket(BaseModel):
    complaint: str
    price: int
    policy: list[Passage] = []
    assessment: str = ""
    amount: int = 0
    approved: bool = False
    receipt: str | None = None


graph = Graph("refund-desk", Ticket)

policies = FolderRetriever(Path(__file__).parent / "policies", limit=1)
graph.retrieve("find_policy", policies, query=lambda s: s.complaint, into="policy")


@graph.model
async def assess(state: Ticket, ctx: Context) -> dict[str, Any]:
    ctx.record(model="stand-in")
    covered = any("refunded in full" in passage.text for passage in state.policy)
    verdict = "refund in full" if covered else "no refund"
    return {"amount": state.price if covered else 0, "assessment": f"stand-in model: {verdict}"}


graph.wait("approval", into="approved", ask=lambda s: f"Refund {s.amount}?")


@graph.tool
def pay(state: Ticket, ctx: Context) -> dict[str, Any]:
    receipt = ledger.transfer(ctx.run_id, state.amount, reference=ctx.key)
    if paid := os.environ.get(HANG):
        Path(paid).touch()
        threading.Event().wait()
    return {"receipt": receipt}


@pay.reconcile
def find_payment(state: Ticket, ctx: Context) -> object:
    receipt = ledger.find(reference=ctx.key)
    return {"receipt": receipt} if receipt else NOT_DONE


graph.chain(START, "find_policy", assess)
graph.edge(assess, "approval", when=lambda s: s.amount > 100)
graph.edge(assess, pay, when=lambda s: s.amount > 0)
graph.edge(assess, END)
graph.edge("approval", pay, when=lambda s: s.approved)
graph.edge("approval", END)
graph.edge(pay, END)
