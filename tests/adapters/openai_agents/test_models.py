"""Streaming, usage and the record of requests; and the SDK's own client, against a fake API."""

import json

import httpx2
import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunHooks,
    Runner,
    function_tool,
    input_guardrail,
    retry_policies,
    set_trace_processors,
)
from agents.models import _openai_shared
from agents.tracing import get_trace_provider
from openai import AsyncOpenAI

import plait
from plait.adapters import adopt
from plait.agents import Price, model_calls
from plait.testing import sandbox
from tests.adapters.openai_agents.fakes import (
    FakeModel,
    FakeStreamingModel,
    call,
    ended,
    output_of,
    started,
)


@function_tool
def double(n: int) -> int:
    """Twice as much."""
    return 2 * n


class FakeApi:
    """Answers within the process. It calls `double`, and then says the result."""

    def __init__(self, *statuses):
        self.statuses, self.bodies = list(statuses), []
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self.answer))
        self.client = AsyncOpenAI(
            api_key="fake", base_url="http://127.0.0.1/v1", http_client=http, max_retries=0
        )

    def answer(self, request):
        self.bodies.append(body := json.loads(request.content))
        if self.statuses:
            return httpx2.Response(self.statuses.pop(0), json={"error": {"message": "not now"}})
        whole, events = (self.chat if "messages" in body else self.responses)(body)
        if not body.get("stream"):
            return httpx2.Response(200, json=whole)
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})

    def responses(self, body):
        thought = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "xyz"}
        asked = {"type": "function_call", "call_id": "c", "name": "double", "arguments": '{"n":2}'}
        output = [thought, asked]
        if result := body["input"][-1].get("output"):
            content = [{"type": "output_text", "text": result, "annotations": []}]
            said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
            output = [said | {"content": content}]
        usage = {
            "input_tokens": 10,
            "output_tokens": 2,
            "total_tokens": 12,
            "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 1},
        }
        whole = {"id": "r", "status": "completed", "output": output, "usage": usage}
        return whole, [{"type": "response.completed", "response": whole, "sequence_number": 0}]

    def chat(self, body):
        function = {"name": "double", "arguments": '{"n":2}'}
        message = {
            "tool_calls": [{"index": 0, "id": "c", "type": "function", "function": function}]
        }
        if (last := body["messages"][-1])["role"] == "tool":
            message = {"content": last["content"]}
        usage = {"prompt_tokens": 6, "completion_tokens": 2, "total_tokens": 8}
        choice, message = {"index": 0, "finish_reason": "stop"}, message | {"role": "assistant"}
        base = {"id": "r", "created": 1, "model": "m", "usage": usage}
        chunk = base | {"choices": [choice | {"delta": message}]}
        return base | {"choices": [choice | {"message": message}]}, [chunk]

    def sent(self):
        dropped = ("stream", "stream_options")
        return [{k: v for k, v in body.items() if k not in dropped} for body in self.bodies]


@pytest.mark.parametrize(
    ("model", "stream"), [(None, True), ("openai/gpt-5", False), ("chat", True)]
)
async def test_the_sdks_own_models_are_sent_what_they_are_natively(
    model, stream, monkeypatch, cold
):
    def agent_of(api):
        monkeypatch.setattr(_openai_shared, "_default_openai_client", api.client)
        chosen = OpenAIChatCompletionsModel("m", api.client) if model == "chat" else model
        return Agent("a", instructions="Double it.", model=chosen, tools=[double])

    native, adopted = FakeApi(), FakeApi()
    assert (await Runner.run(agent_of(native), "go")).final_output == "4"
    async with started(agent_of(adopted), {"input": "go", "stream": stream}) as run:
        assert await ended(run) == "4"
        usage = (await run.snapshot()).usage
    assert (usage["input_tokens"], usage["output_tokens"]) == (12, 4)
    assert adopted.sent() == native.sent()
    assert [bool(body.get("stream")) for body in adopted.bodies] == [stream] * 2


async def test_a_request_is_tried_again_by_plait_and_then_by_the_sdks_policy(cold):
    api = FakeApi(500, 500, 500)
    retry = ModelRetrySettings(max_retries=1, policy=retry_policies.http_status([500]))
    model, settings = OpenAIChatCompletionsModel("m", api.client), ModelSettings(retry=retry)
    assert await output_of(Agent("a", model=model, tools=[double], model_settings=settings)) == "4"
    assert len(api.bodies) == 5


async def test_a_request_that_the_provider_refuses_is_made_once():
    api = FakeApi(400)
    with pytest.raises(plait.RunFailed, match=r"BadRequestError.*not now"):
        await output_of(Agent("a", model=OpenAIChatCompletionsModel("m", api.client)))
    assert len(api.bodies) == 1


async def test_a_model_that_refuses_to_stream_is_asked_for_a_whole_reply():
    model = FakeStreamingModel(RuntimeError("You may not stream this model."), "whole")
    async with started(Agent("a", model=model)) as run:
        assert await ended(run) == "whole"
        assert [each.error for each in await model_calls(run)] == [None]


async def test_requests_are_recorded_with_their_cost_and_no_headers(cold):
    settings = ModelSettings(temperature=0.5, extra_headers={"key": "hunter2"})
    model = FakeModel(call("double", n=2))
    agent = Agent("a", instructions="Hi.", model=model, tools=[double], model_settings=settings)
    async with started(agent, price={"fake": Price(1e6, 2e6)}) as run:
        await ended(run)
        assert (await run.snapshot()).usage == {"input_tokens": 20, "output_tokens": 4, "cost": 28}
        first, second = (each.request for each in await model_calls(run))
        assert "hunter2" not in repr(await run.events())
    assert (first.system, second.system, second.tools[0]["name"]) == ("Hi.", "Hi.", "double")
    assert [message["content"] for message in second.messages] == ["go", "", "4"]


async def test_the_outer_agents_text_is_streamed_and_the_inner_ones_goes_to_on_stream(warm_or_cold):
    def build(events):
        def watch(payload):
            event = payload["event"]
            detail = getattr(event, "name", None) or getattr(event, "data", event).type
            events.append((payload["agent"] is inner, detail))

        inner = Agent(
            "inner", model=FakeStreamingModel(call("double", n=1), "t|wo"), tools=[double]
        )
        model = FakeStreamingModel(call("inner", input="go"), "It is| two")
        return Agent("outer", model=model, tools=[inner.as_tool("inner", "", on_stream=watch)])

    await Runner.run(build(native := []), "go")
    graph = adopt(build(adopted := []))
    async with sandbox(graph) as runtime:
        run = await runtime.start(graph, {"input": "go"})
        chunks = [item.value async for item in run.follow() if item.type == "chunk"]
        assert (await ended(run), chunks) == ("It is| two", ["It is", " two"])
    assert sorted(adopted) == sorted(native)


async def test_no_span_is_made_even_by_a_run_within_a_step(monkeypatch):
    seen = []

    class Recorder:
        def __getattr__(self, name):
            return lambda *given: seen.extend(given)

    @input_guardrail
    async def screen(ctx, agent, input):
        await Runner.run(Agent("judge", model=FakeModel("fine")), input)
        return GuardrailFunctionOutput(None, False)

    agent = Agent("a", model=FakeModel("one", "two"), input_guardrails=[screen])
    set_trace_processors([Recorder()])
    monkeypatch.setattr(get_trace_provider(), "_manual_disabled", False)
    try:
        assert (await output_of(agent), seen) == ("one", [])
        await Runner.run(agent, "go")
        assert seen
    finally:
        set_trace_processors([])


class Stubbed(FakeModel):
    def stream_response(self): ...


async def test_a_model_whose_stream_is_a_stub_is_asked_for_a_whole_reply():
    assert await output_of(Agent("a", model=Stubbed("whole"))) == "whole"


async def test_a_subclass_that_changes_only_whole_replies_is_not_bypassed():
    class Redacting(OpenAIChatCompletionsModel):
        async def get_response(self, **request):
            return await super().get_response(**request | {"input": "[redacted]"})

    api = FakeApi(400)
    with pytest.raises(plait.RunFailed):
        await output_of(Agent("a", model=Redacting("m", api.client)), "a secret")
    assert [body["messages"][0]["content"] for body in api.bodies] == ["[redacted]"]


async def test_a_run_within_a_tool_or_a_guardrail_is_recorded_and_keeps_its_hooks(cold):
    heard = []

    class Hooks(RunHooks):
        async def on_llm_end(self, context, agent, response):
            heard.append(agent.name)

    @input_guardrail
    async def screen(ctx, agent, input):
        await Runner.run(Agent("judge", model=FakeModel("fine")), input, hooks=Hooks())
        return GuardrailFunctionOutput(None, False)

    @function_tool
    async def ask(n: float) -> str:
        result = Runner.run_streamed(Agent("poet", model=FakeStreamingModel("A verse.")), "Sea.")
        async for _ in result.stream_events():
            pass
        return result.final_output

    model = FakeModel(call("ask", n=float("nan")))  # which no record can hold as a number
    agent = Agent("a", model=model, tools=[ask], input_guardrails=[screen])
    async with started(agent, price={"fake": Price(1e6, 0)}) as run:
        assert await ended(run) == "A verse."
        calls, usage = await model_calls(run), (await run.snapshot()).usage
    assert (usage, heard) == ({"input_tokens": 40, "output_tokens": 8, "cost": 40}, ["judge"])
    assert [each.node for each in calls] == ["screen", "model", "ask", "model"]
    assert calls[2].request.messages == [{"role": "user", "content": "Sea."}]
