"""The agent workloads on Plait: `agent()` as it comes, with an instant model and one tool."""

from plait.agents import Message, Model, Progress, Request, agent

from .workloads import ANSWER, next_call, text


class InstantModel(Model):
    async def complete(self, request: Request, progress: Progress) -> Message:
        call = next_call(request.messages[0]["content"], len(request.messages))
        if call is None:
            return {"role": "assistant", "content": ANSWER}
        id, arguments = call
        calls = [{"id": id, "name": "produce", "arguments": arguments}]
        return {"role": "assistant", "content": "", "tool_calls": calls}


async def produce(size: int) -> str:
    """Make a text of this size."""
    return text(size)


assistant = agent("assistant", InstantModel("instant"), tools=[produce], max_turns=1_000_000)
