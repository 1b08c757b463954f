"""A shop for agents to work in, and ways to read what they were told."""

from typing import Any

from plait import Run, Snapshot
from plait.agents import Message, Request, Tool, tool
from tests.support.graphs import reaches


class Shop:
    def __init__(self) -> None:
        self.paid: list[int] = []

    def refund(self, **policy: Any) -> Tool:
        def refund(amount: int) -> str:
            self.paid.append(amount)
            return f"paid {amount}"

        return tool(refund, **policy)


def told(messages: list[Message]) -> list[str]:
    return [message["content"] for message in messages if message["role"] == "tool"]


def repeat(request: Request) -> str:
    """A scripted reply that repeats the last message."""
    return request.messages[-1]["content"]


async def asks(run: Run, name: str, question: Any = ...) -> Snapshot:
    return await reaches(
        run, lambda s: any(w.name == name and question in (..., w.question) for w in s.waits)
    )
