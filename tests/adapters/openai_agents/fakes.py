"""Fake models, and ways to run an agent."""

import json
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from agents import Model, ModelResponse, Usage
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseTextDeltaEvent,
    ResponseUsage,
)

from plait.adapters import adopt
from plait.testing import sandbox


class Call(NamedTuple):
    name: str
    arguments: Any


def call(name, text=None, /, **arguments):
    return Call(name, json.dumps(arguments) if text is None else text)


class FakeModel(Model):
    """Gives its replies in order, and then repeats the last tool result that it was sent.

    A reply is a text, a call, a list of calls or an error. It never starts again, so a request
    that is repeated shows.
    """

    model = "fake"

    def __init__(self, *replies, name="c"):
        self.replies, self.name, self.requests = list(replies), name, []

    @property
    def results(self):
        return [each["output"] for each in self.requests[-1]["input"] if "output" in each]

    async def get_response(self, system_instructions, input, model_settings, tools, **rest):
        self.requests.append(
            {
                "system": system_instructions,
                "input": json.loads(json.dumps(input)),
                "tools": [tool.name for tool in tools] + [h.tool_name for h in rest["handoffs"]],
                "settings": model_settings,
                "prompt": rest["prompt"],
            }
        )
        reply = self.replies.pop(0) if self.replies else str(self.results[-1])
        if isinstance(reply, Exception):
            raise reply
        parts = reply if isinstance(reply, list) else [reply]
        usage = Usage(requests=1, input_tokens=10, output_tokens=2, total_tokens=12)
        return ModelResponse([self._item(*each) for each in enumerate(parts)], usage, None)

    def stream_response(self, *given, **named):
        raise NotImplementedError

    def _item(self, index, part):
        if isinstance(part, Call):
            id = f"{self.name}{len(self.requests)}_{index}"
            return ResponseFunctionToolCall(type="function_call", call_id=id, **part._asdict())
        text = ResponseOutputText(type="output_text", text=part, annotations=[])
        return ResponseOutputMessage(
            type="message", id="m", role="assistant", status="completed", content=[text]
        )


class FakeStreamingModel(FakeModel):
    async def stream_response(self, *given, **named):
        names = ("system_instructions", "input", "model_settings", "tools", "schema", "handoffs")
        reply = await self.get_response(**dict(zip(names, given, strict=False)), **named)
        for item in reply.output:
            for word in item.content[0].text.split("|") if item.type == "message" else ():
                yield ResponseTextDeltaEvent.construct(
                    type="response.output_text.delta", delta=word
                )
        usage = ResponseUsage.construct(**vars(reply.usage))
        response = Response.construct(id="r", output=reply.output, usage=usage)
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


@asynccontextmanager
async def started(agent, input="go", **options):
    graph = adopt(agent, **options)
    async with sandbox(graph, auto_skip=True) as runtime:
        yield await runtime.start(graph, {"input": input})


async def output_of(agent, input="go", **options):
    async with started(agent, input, **options) as run:
        return await ended(run)


async def ended(run):
    snapshot = await run.settled(30)
    assert not (snapshot.doubts or snapshot.stalled), snapshot
    return (await run.result(30)).output
