"""An agent that takes every path of the loop, in code that the first release runs too.

As a script under that release, it runs the agent and copies the log after each commit.
"""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

from pydantic import Field

from plait import Conflict, Fail, NotWaiting, Passage, Runtime
from plait.agents import Approval, Conversation, Price, ScriptedModel, agent, search_tool, tool

CALLS = {
    "start": [("refund", {"amount": 40}), ("search", {"query": "q"}), ("nothing", {})],
    "Refunded": [("wire", {}), ("ship", {}), ("broken", {}), ("gift", {})],
    "Wired": [("note", {})],
}


class Desk(Conversation):
    files: list[str] = Field(["its own"])


class Library:
    def retrieve(self, query):
        return [Passage("Be kind.", "rules")]


def reply(request):
    said = [each["content"] for each in request.messages]
    if said[-1] == "bye":
        return "Bye."
    if any("Noted" in text for text in said):
        return "Done."
    return next(CALLS[word] for word in reversed(CALLS) if any(word in text for text in said))


def desk(effects):
    @tool(approval=Approval(allow="finance"))
    async def refund(amount: int, ctx):
        effects.append(["refund", ctx.key])
        return f"Refunded {amount}"

    @tool(idempotent=True, approval=Approval(escalate_after=0.01, escalate_to="board"))
    async def wire(ctx):
        effects.append(["wire", ctx.key])
        return "Wired"

    async def ship(ctx):
        effects.append(["ship", ctx.key])
        raise ConnectionError("no reply")

    async def broken():
        raise Fail("it is closed")

    @tool(approval=True)
    async def gift():
        raise AssertionError("it was rejected")

    note = tool(lambda: "Noted", name="note", read_only=True)
    model = ScriptedModel(reply, price=Price(1e6, 0))
    tools = [refund, wire, ship, broken, gift, note, search_tool(Library())]
    limits = {"budget": 10, "max_turns": 3, "max_messages": 11}
    graph = agent("desk", model, tools=tools, chat=True, state=Desk, **limits)
    graph.limit("refund", concurrency=1, key=lambda s: s.call["name"])
    return graph


async def serve_until_done(run):
    """Give each wait and doubt what it needs, as the people around a run would."""
    results = {"refund": "Refunded 30", "wire": "Wired", "ship": "Shipped"}
    verdicts = {
        "refund": {"approve": True, "arguments": {"amount": 30}},
        "wire": True,
        "gift": False,
    }
    while (seen := await run.settled(60)).state["answer"] != "Bye." or not seen.waits:
        with suppress(NotWaiting, Conflict):
            if seen.status == "failed":
                assert "has not answered in 3 turns" in seen.error, seen.error
                await run.retry()
            for doubt in seen.doubts:
                said = {"result": results[doubt.name]} if doubt.name in results else None
                await run.resolve(doubt.id, happened=said is not None, patch=said)
            for wait in seen.waits:
                if wait.name == "message":
                    await run.signal("message", "bye")
                elif wait.name == "budget":
                    await run.signal("budget", 1e6, step=wait.step)
                elif (wait.name, name := wait.question["tool"]) != ("approval", "wire"):
                    await run.signal(
                        wait.name, verdicts[name], step=wait.step, roles=wait.allow or ()
                    )
    return seen


async def record(folder):
    effects, copies = [], []
    graph = desk(effects)

    def keep_a_copy(_):
        copies.append(list(effects))
        log, copy = (sqlite3.connect(folder / f"{name}.db") for name in ("log", len(copies)))
        with closing(log), closing(copy):
            log.backup(copy)

    async with Runtime(graph, log=f"sqlite:///{folder}/log.db") as runtime:
        runtime._session.wire.log.listeners.insert(0, keep_a_copy)  # as the first release has it
        seen = await serve_until_done(await runtime.start(graph, {"prompt": "start"}, id="r"))
    told = [each["content"] for each in seen.state["messages"]]
    (folder / "record.json").write_text(
        json.dumps({"copies": copies, "effects": effects, "told": told})
    )


if __name__ == "__main__":
    asyncio.run(record(Path(sys.argv[1])))
