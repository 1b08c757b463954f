"""One script of replies, as a fake model in each kind of agent."""

import asyncio
import json
from typing import NamedTuple

from plait import agents as own
from plait.adapters import adopt


class Call(NamedTuple):
    name: str
    arguments: dict


class FakeScript:
    """Each request takes the next reply: text, calls, errors, and events to await."""

    def __init__(self, *replies):
        self.replies, self.prompts, self.files = list(replies), [], []

    async def play(self, prompt):
        self.prompts.append(str(prompt))
        reply = self.replies.pop(0)
        for part in reply if isinstance(reply, list) else [reply]:
            if isinstance(part, Exception):
                raise part
            if isinstance(part, asyncio.Event):
                await part.wait()
            else:
                yield part


class FakeOwnModel(own.Model):
    def __init__(self, script, **options):
        super().__init__("fake", **options)
        self._script = script

    def takes_file(self, file):
        return file.media_type == "image/png"

    async def complete(self, request, progress):
        self._script.files += (request.contents or {}).values()
        text, calls = "", []
        async for part in self._script.play(request.messages):
            if isinstance(part, Call):
                calls.append({"id": f"c{len(request.messages)}-{len(calls)}", **part._asdict()})
            else:
                progress.text(part)
                text += part
        return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})


def on_plait(script, tools=(), chat=True, **options):
    made = [own.tool(function, **policy) for function, policy in dict(tools).items()]
    return own.agent("help", FakeOwnModel(script), tools=made, chat=chat, backoff=0.01, **options)


def _adopted(agent, tools):
    steps = {function.__name__: policy for function, policy in dict(tools).items()}
    return adopt(agent, name="help", chat=True, steps=steps | {"model": {"backoff": 0.01}})


def on_pydantic_ai(script, tools=()):
    from pydantic_ai import Agent
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    async def fake_stream(messages, _):
        calls = 0
        async for part in script.play(messages):
            if isinstance(part, Call):
                calls += 1
                part = {calls: DeltaToolCall(part.name, json.dumps(part.arguments))}
            yield part

    return _adopted(Agent(FunctionModel(stream_function=fake_stream), tools=[*tools]), tools)


def fake_langchain_model(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessageChunk
    from langchain_core.outputs import ChatGenerationChunk

    class FakeModel(BaseChatModel):
        _llm_type = "fake"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, *_, **__):
            raise NotImplementedError

        async def _astream(self, messages, *_, **__):
            calls = 0
            async for part in script.play(messages):
                if isinstance(part, Call):
                    calls += 1
                    call = {"name": part.name, "args": json.dumps(part.arguments), "index": calls}
                    call["id"] = f"c{len(messages)}-{calls}"
                    yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
                else:
                    yield ChatGenerationChunk(message=AIMessageChunk(part))

    return FakeModel()


def on_langgraph(script, tools=()):
    from langchain.agents import create_agent

    return _adopted(create_agent(fake_langchain_model(script), tools=[*tools]), tools)


def fake_openai_model(script):
    from agents import Model, ModelResponse, Usage
    from openai.types import responses

    class FakeModel(Model):
        async def get_response(self, system_instructions, input, **_):
            events = [each async for each in self.stream_response(system_instructions, input)]
            return ModelResponse(events[-1].response.output, Usage(), None)

        async def stream_response(self, system, input, *_, **__):
            text, items = "", []
            async for part in script.play(input):
                if isinstance(part, Call):
                    call = {"name": part.name, "arguments": json.dumps(part.arguments)}
                    call |= {"type": "function_call", "call_id": f"c{len(input)}-{len(items)}"}
                    items.append(responses.ResponseFunctionToolCall(**call))
                else:
                    text += part
                    delta = {"type": "response.output_text.delta", "delta": part}
                    yield responses.ResponseTextDeltaEvent.construct(**delta)
            if text:
                said = [{"type": "output_text", "text": text, "annotations": []}]
                about = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
                items.insert(0, responses.ResponseOutputMessage(content=said, **about))
            response = responses.Response.construct(id="r", output=items, usage=None)
            yield responses.ResponseCompletedEvent(
                type="response.completed", response=response, sequence_number=0
            )

    return FakeModel()


def on_openai_agents(script, tools=()):
    from agents import Agent, function_tool

    made = [function_tool(each) for each in tools]
    return _adopted(Agent("help", model=fake_openai_model(script), tools=made), tools)


ADOPTED = [on_pydantic_ai, on_langgraph, on_openai_agents]
EVERY_KIND = [on_plait, *ADOPTED]
