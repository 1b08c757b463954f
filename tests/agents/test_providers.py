"""Each adapter, through its real SDK, against a fake server."""

import asyncio
import json
import subprocess
import sys
import traceback
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from plait import Context, Fail, Retry
from plait.agents import AnthropicModel, OpenAIModel, Price, ScriptedModel, model
from plait.agents.messages import result
from plait.agents.providers.failures import retry_after
from plait.core.errors import InvalidSetting
from tests.agents import fake_provider
from tests.agents.fake_provider import Answer

KEY = "fake-key-for-tests"
LOOK = SimpleNamespace(spec={"name": "look", "description": "Look.", "parameters": {"a": "b"}})


class Total(BaseModel):
    amount: int


@pytest.fixture
def server(monkeypatch):
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with fake_provider.serve() as server:
        yield server


@pytest.fixture(params=["anthropic", "chat", "responses"])
def api(request):
    return request.param


@pytest.fixture
def says(api):
    return getattr(fake_provider, api)


@pytest.fixture
def make(api, server):
    def make(name="m", **options):
        options = {"api_key": KEY, "base_url": server.url} | options
        if api == "anthropic":
            return AnthropicModel(name, **options)
        return OpenAIModel(name, api=api, **options)

    return make


def error(status, kind, message="It went wrong", **headers):
    return Answer({"type": "error", "error": {"type": kind, "message": message}}, status, headers)


async def test_a_reply_is_streamed_counted_and_priced(api, server, make, says):
    server.will(says("Hello"))
    chunks = []
    ctx = Context(_emit=chunks.append)
    asked = make(price=Price(1e6, 2e6, cache_read=0.5e6), temperature=0.5, max_tokens=7)
    reply = await asked(ctx, "Hi", system="Be brief.")
    assert (reply.text, chunks) == ("Hello", ["He", "llo"])
    counts = {"input_tokens": 10, "output_tokens": 5, "cache_read_tokens": 4}
    assert ctx._facts["usage"] == counts | {"cost": 22}
    [body] = server.bodies
    limit = "max_output_tokens" if api == "responses" else "max_tokens"
    assert (body["model"], body["stream"], body["temperature"], body[limit]) == ("m", True, 0.5, 7)
    assert "Be brief." in str(body)
    assert KEY in server.headers[0]
    assert KEY not in str(ctx._facts)


async def test_calls_and_raw_blocks_go_back(api, server, make, says):
    server.will(says("Wait", '{"id": 1}', '{"id": '), says("Done"), says("Done"))
    reply = await make()(Context(), "Hi", tools=[LOOK])
    good, bad = reply.tool_calls
    assert (good, bad["arguments"]) == (
        {"id": "c0", "name": "look", "arguments": {"id": 1}},
        '{"id": ',
    )
    stored = json.loads(json.dumps(reply.message))
    history = ["Hi", stored, result(good, "ok"), result(bad, "bad", is_error=True), "A", "B"]
    await make()(Context(), history, tools=[LOOK])
    await make("another")(Context(), history, tools=[LOOK])
    _, same, other = server.bodies
    assert "sealed" not in str(other)
    assert "invalid_json" in str(other)
    if api == "anthropic":
        assert same["tools"][0]["input_schema"] == LOOK.spec["parameters"]
        _, said, heard = same["messages"]
        assert said["content"][:2] == [
            {"type": "thinking", "thinking": "Hm.", "signature": "sealed"},
            {"type": "redacted_thinking", "data": "hidden"},
        ]
        assert [b["type"] for b in heard["content"]] == ["tool_result"] * 2 + ["text"] * 2
        assert heard["content"][1]["is_error"]
    elif api == "chat":
        assert same["tools"] == [{"type": "function", "function": LOOK.spec}]
        assert same["messages"][1]["reasoning_content"] == "sealed"
        assert [m["content"] for m in same["messages"][2:]] == ["ok", "Error: bad", "A\n\nB"]
    else:
        assert (same["store"], same["include"]) == (False, ["reasoning.encrypted_content"])
        assert same["input"][1:5] == says("Wait", '{"id": 1}', '{"id": ')[-1]["response"]["output"]
        assert same["input"][5] == {"type": "function_call_output", "call_id": "c0", "output": "ok"}


async def test_structured_output(server, make, says):
    server.will(says('{"amount": 3}'), says('{"amount": "many"}'))
    assert (await make()(Context(), "Hi", output=Total)).output == Total(amount=3)
    assert "json_schema" in str(server.bodies[0])
    assert "amount" in str(server.bodies[0])
    with pytest.raises(Retry, match="amount"):
        await make()(Context(), "Hi", output=Total)


async def test_what_may_pass_is_left_to_the_runtime(server, make):
    for answer, after in [
        (error(429, "rate_limit_error", **{"retry-after": "7"}), 7),
        (error(429, "rate_limit_error", **{"retry-after": "7", "retry-after-ms": "250"}), 0.25),
        (error(529, "overloaded_error"), None),
    ]:
        server.will(answer)
        with pytest.raises(Retry, match="It went wrong") as raised:
            await make()(Context(), "Hi")
        assert raised.value.after == after
    assert len(server.bodies) == 3


def test_retry_after_as_a_date_or_nonsense():
    assert retry_after({"retry-after": "Thu, 01 Jan 1970 00:01:00 GMT"}, now=20) == 40
    for text in ("soon", "-1", "nan", ""):
        assert retry_after({"retry-after": text}, now=0) is None


async def test_what_will_not_pass_fails_with_the_remedy(server, make):
    for answer, remedy in [
        (error(429, "insufficient_quota"), "Add credit"),
        (error(429, "enforced_spend_limit_reached"), "Add credit"),
        (error(401, "authentication_error", f"Wrong key: {KEY}"), "api_key="),
        (error(404, "not_found_error"), "model's name"),
        (error(400, "invalid_request_error", "prompt is too long"), "max_messages"),
        (error(400, "invalid_request_error"), "Correct the"),
    ]:
        server.will(answer)
        ctx = Context()
        with pytest.raises(Fail, match=remedy) as raised:
            await make()(ctx, "Hi")
        assert KEY not in "".join(traceback.format_exception(raised.value)) + str(ctx._facts)


async def test_a_stream_cut_anywhere_is_no_success(api, server, make, says):
    events = says("Wait", '{"id": 1}')
    whole = len(events) - (api == "chat")  # its last event only counts tokens
    cuts = [Answer(events[:n]) for n in range(whole)]
    for answer in (*cuts, Answer(events[:3], dropped=True)):
        server.will(answer)
        with pytest.raises(Retry):
            await make()(Context(), "Hi")


async def test_an_error_within_a_stream(api, server, make, says):
    for kind, outcome in [("overloaded_error", Retry), ("invalid_request_error", Fail)]:
        event = {"type": "error", "error": {"type": kind, "message": "Midway"}}
        if api == "responses":
            event = {"type": "error", "code": kind, "message": "Midway"}
        server.will([*says("Hello")[:3], event])
        with pytest.raises(outcome, match="Midway"):
            await make()(Context(), "Hi")


async def test_truncation_and_refusal_fail_and_are_counted(server, make, says):
    for end, why in [("long", "Raise max_tokens"), ("refused", "refused")]:
        server.will(says("Hello", '{"id": 1}', end=end))
        ctx = Context()
        with pytest.raises(Fail, match=why):
            await make()(ctx, "Hi")
        assert ctx._facts["usage"]["output_tokens"] == 5


async def test_another_server_is_not_sent_the_users_key(server, make, says, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "users-own")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "users-own")
    server.will(says("Hello"))
    ctx = Context()
    await make(api_key=None, extra_headers={"x-gate": "gate-pass"})(ctx, "Hi")
    assert "users-own" not in server.headers[0]
    assert "gate-pass" in server.headers[0]
    assert "gate-pass" not in str(ctx._facts)


@pytest.mark.parametrize("kind", [AnthropicModel, OpenAIModel])
async def test_a_missing_key_names_its_variable(kind, server, monkeypatch):
    monkeypatch.setattr(kind, "_home", server.url)
    variable = f"{kind._sdk.upper()}_API_KEY"
    monkeypatch.delenv(variable, raising=False)
    with pytest.raises(Fail, match=f"Set {variable}"):
        await kind("m")(Context(), "Hi")
    monkeypatch.setenv(variable, KEY)
    server.will(
        (fake_provider.responses if kind is OpenAIModel else fake_provider.anthropic)("Yes")
    )
    assert (await kind("m")(Context(), "Hi")).text == "Yes"
    assert KEY in server.headers[0]


def test_one_model_serves_several_loops_and_hangs_up(server, make, says):
    shared = make()
    for _ in range(2):
        server.will(says("Hello"))
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            assert runner.run(shared(Context(), "Hi")).text == "Hello"
            assert server.hung_up.acquire(timeout=30)


async def test_a_fallback_may_be_a_string(server):
    server.will(fake_provider.chat("Hello"))
    first = ScriptedModel([Retry("busy")], fallbacks=[f"openai:org/m:1b@{server.url}/v1"])
    reply = await first(Context(), "Hi")
    assert (reply.text, reply.model) == ("Hello", "org/m:1b")


def test_bad_settings_are_named():
    for text in ("gpt", "google:x", "openai:", "openai:@http://host", None):
        with pytest.raises(InvalidSetting, match="anthropic:NAME"):
            model(text)
    for name, value in {"base_url": "host:1", "max_tokens": 0, "price": 3, "api": "x"}.items():
        with pytest.raises(InvalidSetting, match=name):
            model("openai:m", **{name: value})


def test_no_sdk_loads_before_a_call():
    code = (
        "import sys; from plait.agents import model; model('ollama:m', fallbacks=['anthropic:m']);"
        "assert not {'openai', 'anthropic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
