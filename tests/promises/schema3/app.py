"""The program that wrote the stored logs. It stands for a user's, so it must never be edited."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from plait import END, START, Context, File, Graph
from plait.agents import Price, ScriptedModel, agent, as_tool, tool


@dataclass
class Bank:
    trouble: bool = False
    paid: list[tuple[str, str]] = field(default_factory=list)  # each run's id, and its key


class Claim(BaseModel):
    case: str
    photo: File
    scanned: str | None = None
    receipt: str | None = None


graph = Graph("claims", Claim)


async def assess(photo: File, ctx: Context) -> int:
    return len(await ctx.read(photo))


async def pay(amount: int, case: str, ctx: Context) -> str:
    ctx.deps.paid.append((ctx.run_id, ctx.key))
    if ctx.deps.trouble and case == "in-doubt":
        raise ConnectionError("the reply was lost")
    return ctx.key


@graph.flow
async def settle(state: Claim, ctx: Context):
    amount = await ctx.call(assess, {"photo": state.photo}, kind="model")
    if await ctx.ask("approval", f"Refund {amount}?", answer=bool):
        return {"receipt": await ctx.call(pay, {"amount": amount, "case": state.case})}


@graph.on_wait
async def tell(state: Claim, ctx: Context):
    ctx.record(told=ctx.wait.name)


graph.wait("scan", into="scanned", key=lambda s: s.photo.name)
graph.chain(START, settle, "scan", END)


@tool(approval=True)
def credit(amount: int, ctx: Context) -> str:
    """Credit the customer."""
    ctx.deps.paid.append((ctx.run_id, ctx.key))
    return f"Credited {amount}."


script = ScriptedModel([("credit", {"amount": 5}), "Credited."], price=Price(1, 2))
billing = agent("billing", script, tools=[credit])
clerk = agent(
    "clerk",
    ScriptedModel([("billing", {"prompt": "Credit 5."}), "Done."]),
    tools=[as_tool(billing, description="Settles credits.")],
)
