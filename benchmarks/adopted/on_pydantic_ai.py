"""A Pydantic AI agent whose fake model calls one trivial tool again and again."""

from typing import Any

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel


def build(turns: int) -> tuple[Agent[None, str], dict[str, Any]]:
    async def fake(messages: list[Any], info: Any) -> ModelResponse:
        turn = len(messages) // 2
        call = ToolCallPart("add_one", {"number": turn}, tool_call_id=f"call-{turn}")
        # Given no usage, the fake would count the tokens of the whole history.
        usage = RequestUsage(input_tokens=10, output_tokens=5)
        return ModelResponse([call if turn < turns else TextPart("done")], usage=usage)

    async def add_one(number: int) -> int:
        return number + 1

    input = {"user_prompt": "Count.", "usage_limits": UsageLimits(request_limit=None)}
    return Agent(FunctionModel(fake), tools=[add_one]), input


async def native(agent: Agent[None, str], input: dict[str, Any]) -> str:
    return (await agent.run(**input)).output
