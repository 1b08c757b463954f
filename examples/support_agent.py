"""A support agent that reads the policy, looks the order up, refunds it and writes back.

    AGENT_MODEL=anthropic:NAME python examples/support_agent.py

Without AGENT_MODEL, the model is a scripted stand-in. The bank, the mail and the pager are files.
"""

import asyncio
import json
import os
from pathlib import Path

from plait import NOT_DONE, Context, Fail, FolderRetriever, Runtime
from plait.agents import Approval, ScriptedModel, agent, search_tool, tool

ORDERS = {"A-7": {"item": "kettle", "paid": 120, "days_since_delivery": 3}}
PAYMENTS = Path("payments.jsonl")
STAND_IN = ScriptedModel(
    [
        [("policy", {"query": "damaged goods"}), ("look_up", {"order": "A-7"})],
        ("refund", {"order": "A-7", "amount": 120}),
        ("email", {"order": "A-7", "text": "We have looked at your claim."}),
        lambda request: f"I am a scripted stand-in. The refund: {request.messages[-3]['content']}",
    ]
)
OVER_100 = Approval(
    when=lambda amount: amount > 100,
    allow="finance",
    escalate_after="24h",
    escalate_to="manager",
    expire_after="72h",
)


def write(path: Path, **entry) -> None:
    with path.open("a") as file:
        file.write(json.dumps(entry) + "\n")


@tool(read_only=True, fails_on=[KeyError])
def look_up(order: str):
    """Find an order by its number."""
    return ORDERS[order]


@tool(approval=OVER_100, timeout="30s")
def refund(order: str, amount: int, ctx: Context):
    """Pay money back to the customer."""
    if order not in ORDERS or not 0 < amount <= ORDERS[order]["paid"]:
        raise Fail("a refund needs a known order, and cannot exceed what was paid")
    write(PAYMENTS, order=order, amount=amount, reference=ctx.key)
    return f"Refunded {amount}."


@refund.reconcile
def find_payment(amount: int, ctx: Context):
    return (
        f"Refunded {amount}." if PAYMENTS.exists() and ctx.key in PAYMENTS.read_text() else NOT_DONE
    )


@tool(when_failed="fail_run", timeout="30s")
def email(order: str, text: str):
    """Write to the customer who placed the order."""
    write(Path("outbox.jsonl"), order=order, text=text)


policy = search_tool(FolderRetriever(Path(__file__).parent / "policies"), name="policy")
graph = agent(
    "support",
    os.environ.get("AGENT_MODEL") or STAND_IN,
    tools=[policy, look_up, refund, email],
    system="Settle claims as the policy says. Then email the customer what was done.",
)


@graph.on_failure
def page_someone(state, ctx: Context):
    write(Path("pager.jsonl"), run=ctx.run_id, error=ctx.error)


def effects():
    """For `plait crashtest --effects effects`."""
    files = [PAYMENTS, Path("outbox.jsonl"), Path("pager.jsonl")]
    return {file.stem: file.read_text().splitlines() for file in files if file.exists()}


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph, {"prompt": "Order A-7 arrived damaged."}, id="claim-A-7")
        while waits := (snapshot := await run.settled()).waits:
            wait = waits[0]
            print(f"This script plays {wait.allow[0]}, and approves {wait.question}.")
            await run.signal(wait.name, True, step=wait.step, roles=wait.allow, by="example")
        print(snapshot.state["answer"] or f"{snapshot.status}: see `plait show {run.id}`.")


if __name__ == "__main__":
    asyncio.run(main())
