"""Two agents of the OpenAI Agents SDK that know nothing of Plait. This makes them durable:

    plait run examples/adopt_openai_agents.py:agent --input '{"input": "Refund order A-7."}'

Run as a script, they are ordinary agents. Their model is a fake, so it needs no key.
"""

import json
from pathlib import Path

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
from agents.testing import assistant_message, function_call
from pydantic import BaseModel

LEDGER = Path("refunds.txt")

set_tracing_disabled(True)  # or the script would upload its trace


class Settlement(BaseModel):
    order: str
    receipt: str


class FakeModel(Model):
    """It picks its reply by the number of results that it has been sent."""

    async def get_response(self, system_instructions, input, *args, **kwargs) -> ModelResponse:
        match [item["output"] for item in input if "output" in item]:
            case []:
                reply = function_call("transfer_to_billing", {}, call_id="1")
            case [_]:
                reply = function_call("find_total", {"order": "A-7"}, call_id="2")
            case [_, total]:
                reply = function_call("refund", {"order": "A-7", "amount": int(total)}, call_id="3")
            case [*_, receipt]:
                reply = assistant_message(json.dumps({"order": "A-7", "receipt": receipt}))
        return ModelResponse([reply], Usage(requests=1, input_tokens=50, output_tokens=10), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


@function_tool
def find_total(order: str) -> int:
    """Look up what an order cost."""
    return 120


@function_tool
def refund(order: str, amount: int) -> str:
    """Pay a customer back."""
    with LEDGER.open("a") as ledger:
        ledger.write(f"{order} {amount}\n")
    return f"receipt-{order}"


billing = Agent(
    name="billing",
    instructions="Refund damaged orders in full.",
    model=FakeModel(),
    tools=[find_total, refund],
    output_type=Settlement,
)
agent = Agent(
    name="support", instructions="Pass refunds to billing.", model=FakeModel(), handoffs=[billing]
)

if __name__ == "__main__":
    print(Runner.run_sync(agent, "Refund order A-7.").final_output)
