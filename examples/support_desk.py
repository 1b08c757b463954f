"""A support product for two shops: a chat with photos, refunds that finance approves by link, and
returns that wait for the carrier's webhook.

    plait db upgrade
    plait token create finance --scope answer --role finance
    plait worker support_desk.py:desk     # as many as you like
    plait serve                           # which answers the links
    uvicorn support_desk:app --port 8001  # the chat, at /chat, and the webhook

The webhook takes only calls whose header `secret` is the value of CARRIER_SECRET.

As a script, it plays one customer in one process. Unless ACME_MODEL or BOLT_MODEL names a real
model, a scripted stand-in answers the first message of each thread, and no other. The bank, the
carrier and the mail are files.
"""

import asyncio
import hmac
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Cookie, FastAPI, Header, HTTPException
from pydantic import BaseModel

import plait
from plait import END, NOT_DONE, START, Client, Context, Graph, Runtime
from plait.agents import Approval, ScriptedModel, agent, as_tool, tool
from plait.web.chat import User, chat_router


def write(name: str, **entry) -> None:
    with Path(f"{name}.jsonl").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def read(name: str) -> list[dict]:
    path = Path(f"{name}.jsonl")
    return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []


# Billing is an agent of its own, and no money moves until finance agrees.


@tool(approval=Approval(allow="finance", expire_after="72h"))
def refund(order: str, amount: int, ctx: Context) -> str:
    """Pay money back to the customer."""
    write("payments", shop=ctx.tenant, order=order, amount=amount, key=ctx.key)
    return f"Refunded {amount}."


@refund.reconcile(grace="5s")
def find_payment(amount: int, ctx: Context):
    paid = any(payment["key"] == ctx.key for payment in read("payments"))
    return f"Refunded {amount}." if paid else NOT_DONE


CLERK = [("refund", {"order": "A-7", "amount": 120}), lambda it: it.messages[-1]["content"]]
billing = agent("billing", ScriptedModel(CLERK), tools=[refund], system="Settle refunds.")


# A return is a small graph: book the carrier, and wait for its webhook about this order.


class Return(BaseModel):
    prompt: str  # the order's number
    answer: str = ""


returns = Graph("returns", Return)


@returns.tool(idempotent=True)
def book(state: Return, ctx: Context):
    if not any(booking["key"] == ctx.key for booking in read("bookings")):
        write("bookings", order=state.prompt, reference=ctx.run_id.split("::")[0], key=ctx.key)


returns.wait("carrier", into="answer", key=lambda state: state.prompt)
returns.chain(START, book, "carrier", END)


# The desk is one agent. Each shop has its own model and its own tools.


@tool(read_only=True)
def look_up(order: str) -> dict:
    """Find an order by its number."""
    return {"order": order, "item": "kettle", "paid": 120}


ACME = [
    ("returns", {"prompt": "A-7"}),
    ("billing", {"prompt": "Refund order A-7 in full. It has been collected."}),
    lambda it: f"The kettle is back with us. {it.messages[-1]['content']}",
]
BOLT = [("look_up", {"order": "A-7"}), "I have found your order. Please ring us for a refund."]
MODELS = {
    "acme": os.environ.get("ACME_MODEL") or ScriptedModel(ACME),
    "bolt": os.environ.get("BOLT_MODEL") or ScriptedModel(BOLT),
}
TOOLS = {"acme": ["look_up", "returns", "billing"], "bolt": ["look_up"]}

desk = agent(
    "desk",
    lambda state, ctx: MODELS[ctx.tenant],
    system=lambda state, ctx: f"You answer the customers of {ctx.tenant}.",
    tools=[
        look_up,
        as_tool(returns, description="Has an order collected. The prompt is its number alone."),
        as_tool(billing, description="Settles invoices and refunds."),
    ],
    offer=lambda state, ctx: TOOLS[ctx.tenant],
    chat=True,
    on_message="queue",
    when_failed="end_turn",
)


@desk.on_wait
async def mail_the_approver(state, ctx: Context):
    if ctx.wait.name == "approval":
        link = await ctx.link("finance", base_url=os.environ.get("LINKS", "http://127.0.0.1:8000"))
        write("mail", to=ctx.wait.allow, about=ctx.wait.question, link=link)


# The web application has none of the workers' work to do, so it needs only a client.

client = Client()
SESSIONS = {"s-1": User("u-1", tenant="acme"), "s-2": User("u-2", tenant="bolt")}


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with client:
        yield


def signed_in(session: Annotated[str, Cookie()] = ""):
    return SESSIONS.get(session)


class Collected(BaseModel):
    reference: str
    order: str


app = FastAPI(lifespan=lifespan)
app.include_router(chat_router(client, desk, user=signed_in))


@app.post("/webhooks/carrier")
async def carrier(event: Collected, secret: Annotated[str, Header()]) -> None:
    expected = os.environ.get("CARRIER_SECRET", "")
    if not (expected and hmac.compare_digest(secret.encode(), expected.encode())):
        raise HTTPException(401)
    try:
        await client.run(event.reference).signal("carrier", "It was collected.", key=event.order)
    except (plait.InvalidValue, plait.NotWaiting, plait.UnknownRun):  # a 500 would be retried
        raise HTTPException(404, "No return has this reference and order.") from None


def effects():
    """For `plait crashtest --effects effects`."""
    return {name: read(name) for name in ("payments", "bookings")}


async def main() -> None:
    async with Runtime(desk) as runtime:
        token = ["token", "create", "finance", "--scope", "answer", "--role", "finance"]
        await asyncio.to_thread(
            subprocess.run, [sys.executable, "-m", "plait", *token], capture_output=True
        )
        photo = await runtime.save(b"\x89PNG\r\n\x1a\n", name="kettle.png")
        input = {"prompt": "Order A-7 arrived like this.", "files": [photo]}
        run = await runtime.start(desk, input, tenant="acme")
        await run.signal("carrier", "It was collected.", key="A-7")  # early, so it is kept
        [wait] = (await run.settled()).waits
        print(f"Finance was sent {read('mail')[-1]['link'][:40]}…, and this script approves.")
        await run.signal("approval", True, step=wait.step, roles=["finance"])
        print((await run.settled()).state["answer"])


if __name__ == "__main__":
    asyncio.run(main())
