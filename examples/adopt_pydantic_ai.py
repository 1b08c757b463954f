"""A Pydantic AI agent that knows nothing of Plait. The command line makes it durable:

    plait run examples/adopt_pydantic_ai.py:agent --input '{"input": "Refund order A-7."}'

Run as a script, it is an ordinary agent. Its model is a fake, so it needs no key.
"""

from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent, ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

LEDGER = Path("refunds.txt")


class Settlement(BaseModel):
    order: str
    receipt: str


def fake_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    last = messages[-1].parts[-1]
    match getattr(last, "tool_name", None):
        case None:
            call = ToolCallPart("find_order", {"order": "A-7"})
        case "find_order":
            call = ToolCallPart("refund", {"order": "A-7", "amount": last.content["total"]})
        case _:
            call = ToolCallPart("final_result", {"order": "A-7", "receipt": last.content})
    return ModelResponse([call])


agent = Agent(
    FunctionModel(fake_model),
    name="support",
    instructions="Refund damaged orders in full.",
    output_type=Settlement,
)


@agent.tool_plain
def find_order(order: str) -> dict[str, int]:
    """Look up what an order cost."""
    return {"total": 120}


@agent.tool_plain
def refund(order: str, amount: int) -> str:
    """Pay a customer back."""
    with LEDGER.open("a") as ledger:
        ledger.write(f"{order} {amount}\n")
    return f"receipt-{order}"


def refunds() -> list[str]:
    """All that has been paid, for `plait crashtest --effects refunds`."""
    return LEDGER.read_text().splitlines() if LEDGER.exists() else []


if __name__ == "__main__":
    print(agent.run_sync("Refund order A-7.").output)
