"""A fake model, and ways to run an agent that has one."""

from contextlib import asynccontextmanager
from copy import deepcopy

from pydantic_ai import ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from plait.adapters import adopt
from plait.testing import sandbox


def call(name, /, **arguments):
    """All calls have one id, as with some real models."""
    return ToolCallPart(name, arguments, tool_call_id="same")


class FakeModel(FunctionModel):
    """Gives these replies in turn, and then "done". `seen` has what each request showed it."""

    def __init__(self, *replies, name="fake"):
        super().__init__(self.reply, model_name=name)
        self.replies, self.seen = replies, []

    async def reply(self, messages, info):
        self.seen.append(shown(messages, info))
        turn = sum(isinstance(each, ModelResponse) for each in messages)
        reply = self.replies[turn] if turn < len(self.replies) else "done"
        parts = deepcopy(reply if isinstance(reply, list) else [reply])
        parts = [TextPart(part) if isinstance(part, str) else part for part in parts]
        for place, part in enumerate(parts[1:]):
            if isinstance(part, ToolCallPart):
                part.tool_call_id += str(place)
        return ModelResponse(parts, usage=RequestUsage(input_tokens=10, output_tokens=2))

    @property
    def results(self):
        """Of tools, in the last request."""
        return [part[2] for part in self.seen[-1]["parts"] if part[0] == "tool-return"]


def shown(messages, info):
    return {
        "instructions": info.instructions,
        "tools": [(t.name, t.description, t.parameters_json_schema) for t in info.function_tools],
        "parts": [_part(part) for message in messages for part in message.parts],
    }


def _part(part):
    if part.part_kind == "tool-return":
        text = part.model_response_str(wrap_if_error=False)
        return part.part_kind, part.tool_name, text, part.outcome, part.files
    return part.part_kind, getattr(part, "content", None), getattr(part, "args", None)


@asynccontextmanager
async def started(agent, input="go", *, deps=None, **options):
    graph = adopt(agent, **options)
    async with sandbox(graph, auto_skip=True, deps=deps) as runtime:
        yield await runtime.start(graph, {"input": input})


async def finished(run):
    snapshot = await run.settled(20)
    assert snapshot.status == "completed", snapshot.traceback or snapshot
    return await run.result()
