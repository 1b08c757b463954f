"""A LangGraph agent that knows nothing of Plait. The model is a fake; the bank is a file.

    python examples/adopt_langgraph.py

or, with each model request and tool call as a durable step:

    plait run examples/adopt_langgraph.py:agent --input '{"input": "Refund order 7"}'
    plait crashtest examples/adopt_langgraph.py:agent --input '{"input": "Refund order 7"}'
"""

import os
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

LEDGER = Path("refunds.txt")


class FakeModel(BaseChatModel):
    """It looks the order up, refunds it, and says what came of that."""

    @property
    def _llm_type(self) -> str:
        return "fake"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options) -> ChatResult:
        last = messages[-1]
        if last.type == "human":
            reply = calling("look_up", order=7)
        elif last.name == "look_up":
            reply = calling("refund", order=7, amount=120)
        else:
            reply = AIMessage(f"Done. {last.text}")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def calling(tool: str, **arguments) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": f"call-{tool}"}])


def look_up(order: int) -> dict:
    """Find an order."""
    return {"order": order, "total": 120, "state": "damaged"}


def refund(order: int, amount: int) -> str:
    """Pay money back. Asked twice, it pays twice."""
    with LEDGER.open("a") as ledger:
        ledger.write(f"{amount} for order {order}\n")
    return f"Refunded {amount}."


def refunds() -> list[str]:
    """For `plait crashtest --effects refunds`."""
    return LEDGER.read_text().splitlines() if LEDGER.exists() else []


agent = create_agent(FakeModel(), [look_up, refund], name="support")

if __name__ == "__main__":
    print(agent.invoke({"messages": [("user", "Refund order 7")]})["messages"][-1].text)
