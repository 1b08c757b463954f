"""An agent of the OpenAI Agents SDK whose fake model answers at once, for the benchmark."""

from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, function_tool
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)


class FakeModel(Model):
    """Calls the tool `turns` times, and then answers."""

    def __init__(self, turns: int) -> None:
        self.turns = turns

    async def get_response(self, system_instructions, input, *args, **kwargs) -> ModelResponse:
        done = len(input) // 2
        if done < self.turns:
            item = ResponseFunctionToolCall(
                type="function_call", name="echo", call_id=f"c{done}", arguments=f'{{"n": {done}}}'
            )
        else:
            text = ResponseOutputText(type="output_text", text="done", annotations=[])
            item = ResponseOutputMessage(
                type="message", id="m", role="assistant", status="completed", content=[text]
            )
        return ModelResponse([item], Usage(requests=1, input_tokens=10, output_tokens=5), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


@function_tool
async def echo(n: int) -> int:
    return n


def build(turns: int):
    agent = Agent(name="echoes", model=FakeModel(turns), tools=[echo])
    return agent, {"input": "go", "max_turns": turns + 1}


async def native(agent, input):
    return (
        await Runner.run(agent, **input, run_config=RunConfig(tracing_disabled=True))
    ).final_output
