"""A refund that waits for approval and is paid once. The model is a stand-in; the bank is a file.

    python examples/refund.py

or, a step at a time:

    plait run examples/refund.py --input '{"ticket": "T-2"}' --id T-2
    plait signal T-2 approval true --by finance
    plait run examples/refund.py --id T-2
    plait show T-2
"""

import asyncio
import json
import os
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from plait import END, NOT_DONE, START, Context, Graph, Runtime, append


class Bank:
    """A ledger with one line for each payment. Asked twice, it pays twice."""

    def __init__(self, ledger: Path) -> None:
        self.ledger = ledger

    def refund(self, amount: int, reference: str) -> str:
        payment = {"receipt": f"R-{reference[:8]}", "amount": amount, "reference": reference}
        with self.ledger.open("a") as file:
            file.write(json.dumps(payment) + "\n")
            file.flush()
            os.fsync(file.fileno())
        return payment["receipt"]

    def find(self, reference: str) -> str | None:
        return next((p["receipt"] for p in self.payments() if p["reference"] == reference), None)

    def payments(self) -> list[dict]:
        lines = self.ledger.read_text().splitlines() if self.ledger.exists() else []
        return [json.loads(line) for line in lines]


bank = Bank(Path("ledger.jsonl"))
payments = bank.payments  # for `plait crashtest --effects payments`


class Refund(BaseModel):
    ticket: str
    notes: Annotated[list[str], append] = []
    amount: int = 0
    approved: bool = False
    receipt: str | None = None


graph = Graph("refund", Refund)


@graph.model
async def assess(state: Refund, ctx: Context):
    return {"amount": 120, "notes": ["damaged"]}


graph.wait(
    "approval", into="approved", ask=lambda s: f"Refund {s.amount}?", timeout="72h", on_timeout=END
)


@graph.tool(pool="payments")
def pay(state: Refund, ctx: Context):
    return {"receipt": bank.refund(state.amount, reference=ctx.key)}


@pay.reconcile(grace="30s")
def find_payment(state: Refund, ctx: Context):
    """Asked when nobody can say how an attempt of `pay` ended."""
    receipt = bank.find(reference=ctx.key)
    return {"receipt": receipt} if receipt else NOT_DONE


graph.edge(START, assess)
graph.edge(assess, "approval", when=lambda s: s.amount > 100)
graph.edge(assess, pay)
graph.edge("approval", pay, when=lambda s: s.approved)
graph.edge("approval", END)
graph.edge(pay, END)


async def main() -> None:
    async with Runtime(graph) as runtime:
        # With the same id, a second start finds the same run, and nothing is paid again.
        run = await runtime.start(graph, {"ticket": "T-1"}, id="T-1")
        for wait in (await run.settled()).waits:
            print(wait.question, "Finance approves.")
            await run.signal("approval", True, by="finance")
        state = await run.result()
        print(f"Refunded {state.amount}, receipt {state.receipt}.")


if __name__ == "__main__":
    asyncio.run(main())
