"""The program that wrote the stored logs. It stands for a user's, so it must never be edited."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from plait import END, START, Context, Fail, Graph, add, append, merge
from plait.agents import ScriptedModel, agent, tool


@dataclass
class Bank:
    trouble: bool = False
    paid: list[tuple[str, str]] = field(default_factory=list)  # each run's id, and its key


class Refund(BaseModel):
    case: str
    items: list[str] = ["mug", "théière"]
    notes: Annotated[list[str], append] = []
    facts: Annotated[dict[str, str], merge] = {}
    total: Annotated[Decimal, add] = Decimal(0)
    assessed: datetime | None = None
    approved: bool = False
    receipt: str | None = None


class Payment(BaseModel):
    case: str
    receipt: str | None = None


graph, payout = Graph("refund", Refund), Graph("payout", Payment)


@graph.model
async def assess(state: Refund, ctx: Context):
    ctx.record(tokens=7)
    patch = {"notes": [ctx.item], "facts": {ctx.item: "broken"}, "total": Decimal("9.95")}
    return patch | {"assessed": datetime(2026, 1, 2, tzinfo=UTC)}


@payout.tool
async def pay(state: Payment, ctx: Context):
    if ctx.deps.trouble and state.case == "failed":
        raise Fail("declined")
    ctx.deps.paid.append((ctx.run_id, ctx.key))
    if ctx.deps.trouble and state.case == "in-doubt":
        raise ConnectionError("the reply was lost")
    return {"receipt": ctx.key}


payout.chain(START, pay, END)

graph.wait("approval", into="approved", ask=lambda s: f"Refund {s.total}?", allow="finance")
graph.sleep("cool-off", lambda s: 5 if s.case == "sleeping" else 0)
graph.child(
    "payout", payout, input=lambda s: {"case": s.case}, output=lambda c: {"receipt": c.receipt}
)
graph.map(START, over=lambda s: s.items, to=assess, join="approval")
graph.edge(assess, "approval")
graph.chain("approval", "cool-off", "payout", END)


@tool(approval=True)
def credit(amount: int, ctx: Context) -> str:
    """Credit the customer."""
    ctx.deps.paid.append((ctx.run_id, ctx.key))
    return f"Credited {amount}."


clerk = agent("clerk", ScriptedModel([("credit", {"amount": 5}), "Done."]), tools=[credit])
