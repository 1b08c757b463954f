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
# This one names a real model to take the stand-in's place.
MODEL: Final = "REFUND_DESK_MODEL"
ASSESSING: Final = 120.0  # seconds for one attempt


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


@graph.model(attempts=3, timeout=ASSESSING)
async def assess(state: Ticket, ctx: Context) -> dict[str, Any]:
    if spec := os.environ.get(MODEL):
        from plait.cli.demo.assessor import assessor, consult

        policy = " ".join(passage.text.splitlines()[-1] for passage in state.policy)
        due, words = await consult(assessor(spec), ctx, policy, state.complaint)
        return {"amount": state.price if due else 0, "assessment": words}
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
