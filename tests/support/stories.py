"""Runs whose stories are worth telling."""

import asyncio
from typing import Annotated, Any

from pydantic import BaseModel

from plait import END, START, Context, Fail, Graph, Run, append
from plait.agents import Approval, Price, Refuse, ScriptedModel, agent, as_tool, ask_user, tool

PRICE = Price(300, 1500)
NOTE = "the lamp arrived with a cracked shade, " * 4 + "and the customer sent a photo"


def paying() -> Graph[Any]:
    """Two payments, of which the larger needs an approval, and an answer."""

    @tool(approval=Approval(allow="finance", when=lambda amount: amount > 100))
    async def pay(order: str, amount: int, note: str = "") -> str:
        return f"Paid {amount} for {order}."

    calls = [
        ("pay", {"order": "A-7", "amount": 140, "note": NOTE}),
        ("pay", {"order": "B-2", "amount": 25}),
    ]
    return agent("paying", ScriptedModel([calls, "Both are paid."], price=PRICE), tools=[pay])


def troubled() -> Graph[Any]:
    """One call is tried again, one is left in doubt, one fails, and one does not exist."""

    @tool(idempotent=True, backoff=0.001)
    async def look_up(order: str, ctx: Context) -> dict[str, int]:
        if ctx.attempt == 1:
            raise ConnectionError("the line dropped")
        return {"total": 120}

    async def ship(order: str) -> str:
        raise TimeoutError("no reply")

    async def wrap(order: str) -> str:
        raise Fail("no paper")

    calls = [(name, {"order": "A-7"}) for name in ("look_up", "ship", "wrap", "teleport")]
    return agent("troubled", ScriptedModel([calls, "Shipped."]), tools=[look_up, ship, wrap])


def team() -> Graph[Any]:
    """A chat with guardrails, a sub-agent, a question and a handoff."""

    def no_cards(message: Any) -> str | None:
        if "forbidden" in message["content"]:
            raise Refuse("I cannot help with that.")
        return message["content"].replace("4111", "****")

    def front(request: Any) -> Any:
        last = request.messages[-1]["content"]
        if "impossible" in last:
            return Fail("the model gave up")
        if "card" in last:
            return ("research", {"prompt": "Find the rule."})
        return ("ask_user", {"question": "Which order?"}) if "30 days" in last else to_billing

    async def search(query: str) -> str:
        return "Refunds: 30 days."

    to_billing = ("transfer_to_billing", {})
    script = [("search", {"query": "refunds"}), "It is 30 days."]
    research = agent("research", ScriptedModel(script, price=PRICE), tools=[search])
    billing = agent("billing", ScriptedModel(lambda _: "Refunded.", price=PRICE))
    return agent(
        "team",
        ScriptedModel(front, price=PRICE),
        tools=[as_tool(research, description="Looks things up."), ask_user],
        handoffs=[billing],
        before_model=[no_cards],
        chat=True,
    )


class Claim(BaseModel):
    items: list[str] = []
    receipts: Annotated[list[str], append] = []


def settling() -> Graph[Claim]:
    graph = Graph("settling", Claim)

    async def assess(item: str) -> int:
        return 20 * len(item)

    async def pay(amount: int) -> str:
        return f"receipt for {amount}"

    @graph.flow
    async def settle(state: Claim, ctx: Context) -> Any:
        prices = [ctx.call(assess, {"item": item}, kind="model") for item in state.items]
        amount = sum(await asyncio.gather(*prices))
        if await ctx.ask("approval", f"Refund {amount}?", answer=bool):
            return {"receipts": [await ctx.call(pay, {"amount": amount})]}

    graph.chain(START, settle, END)
    return graph


def mapping(concurrency: int | None = 1) -> Graph[Claim]:
    """An item that begins with "bad" fails."""
    graph = Graph("mapping", Claim, max_steps=None)

    @graph.compute
    async def check(state: Claim, ctx: Context) -> Any:
        if ctx.item.startswith("bad"):
            raise Fail("it is unreadable")

    graph.map(START, over=lambda state: state.items, to=check, join=END, concurrency=concurrency)
    graph.edge(check, END)
    return graph


async def talk(run: Run[Any]) -> None:
    """The whole conversation of `team`."""
    for name, text in [
        ("message", "Something forbidden."),
        ("message", "Something impossible."),
        ("message", "Refund my card 4111."),
        ("question", "A-7"),
    ]:
        await run.settled(30)
        await run.signal(name, text, by="ada")
    await run.settled(30)
