"""Plan questions, give each to an agent of its own, draft, wait for review, and publish.

    AGENT_MODEL=anthropic:NAME python examples/research_agent.py

Without AGENT_MODEL, the model is a scripted stand-in. The sources are Plait's own docs.
"""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from plait import END, START, Context, FolderRetriever, Graph, Runtime, append
from plait.agents import Request, ScriptedModel, Verdict, agent, search_tool


def stand_in(request: Request):
    last = request.messages[-1]
    if request.output:
        return {"questions": ["What is a step in doubt?", "What does reconcile do?"]}
    if last["role"] == "tool":
        return "See " + last["content"].splitlines()[0]
    if request.tools:
        return ("search", {"query": last["content"]})
    return f"A scripted stand-in wrote this from its notes.\n\n{last['content']}"


class Plan(BaseModel):
    questions: list[str]


class Report(BaseModel):
    topic: str
    questions: list[str] = []
    findings: Annotated[list[str], append] = []
    draft: str = ""
    review: Verdict | None = None
    published: str | None = None


model = os.environ.get("AGENT_MODEL") or ScriptedModel(stand_in)
search = search_tool(FolderRetriever(Path(__file__).parents[1] / "docs"))
planner = agent("planner", model, system="Split the topic into a few questions.", output=Plan)
researcher = agent("researcher", model, system="Search, then answer with sources.", tools=[search])
writer = agent("writer", model, system="Write a short report from the notes.")


def notes(state: Report):
    redo = [f"Your draft: {state.draft}", f"Review: {state.review.reason}"] if state.review else []
    return {"prompt": "\n".join([state.topic, *state.findings, *redo])}


graph = Graph("research", Report)
graph.child(
    "plan",
    planner,
    input=lambda s: {"prompt": s.topic},
    output=lambda done: {"questions": done.output.questions},
)
graph.child(
    "research",
    researcher,
    input=lambda s, question: {"prompt": question},
    output=lambda done: {"findings": [done.answer]},
)
graph.child("write", writer, input=notes, output=lambda done: {"draft": done.answer})
graph.wait("review", into="review", ask=lambda s: s.draft, timeout="7d", on_timeout=END)


@graph.tool(idempotent=True)
def publish(state: Report, ctx: Context):
    path = Path(f"report-{ctx.key}.md")
    path.write_text(state.draft, encoding="utf-8")
    return {"published": str(path)}


graph.edge(START, "plan")
graph.map("plan", over=lambda s: s.questions, to="research", join="write", concurrency=4)
graph.chain("research", "write", "review")
graph.edge("review", publish, when=lambda s: s.review and s.review.approve)
graph.edge("review", "write")
graph.edge(publish, END)


def reports():
    """For `plait crashtest --effects reports`."""
    return list(Path().glob("report-*.md"))


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph, {"topic": "How Plait avoids paying twice"})
        for wait in (await run.settled()).waits:
            print(f"{wait.question}\n\nThis script plays the editor, and approves.")
            await run.signal("review", {"approve": True}, by="example")
        print("Published", (await run.result()).published)


if __name__ == "__main__":
    asyncio.run(main())
