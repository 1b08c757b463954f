"""Each adapter, through its real SDK, against a fake server."""

import asyncio
import json
import subprocess
import sys
import traceback
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
from pydantic import BaseModel

from plait import Context, Fail, Retry
from plait.agents import AnthropicModel, OpenAIModel, Price, ScriptedModel, Tool, agent, model, tool
from plait.agents.messages import result
from plait.agents.providers.failures import retry_after
from plait.protocol.errors import InvalidSetting
from tests.agents import fake_provider
from tests.agents.fake_provider import Answer, blocks, chunks
from tests.support.agents import asks, told
from tests.support.graphs import PATIENCE, serve

KEY = "fake-key-for-tests"
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
LOOK = SimpleNamespace(spec={"name": "look", "description": "Look.", "parameters": SCHEMA})
embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)


@tool(read_only=True)
def look(id: int = 0) -> str:
    return "line\n" * id or "seen"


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
            {"type": "thinking", "thinking": "Hm.", "signature": ANY},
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
        (error(400, "invalid_request_error", "prompt is too long"), "Shorten the request"),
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
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Token: users-own\nAuthorization: Bearer users-own")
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
        await kind("m", base_url=server.url)(Context(), "Hi")
    monkeypatch.setenv(variable, KEY)
    server.will(
        (fake_provider.responses if kind is OpenAIModel else fake_provider.anthropic)("Yes")
    )
    assert (await kind("m", base_url=server.url)(Context(), "Hi")).text == "Yes"
    assert KEY in server.headers[0]


def test_calls_share_a_connection_until_their_loop_ends_but_no_key_or_cookie(server, make, says):
    shared, other = make(), make(api_key="another-key")
    for _ in range(2):
        server.will(Answer(says("Hello"), headers={"set-cookie": "who=first"}), says("Hello"))
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            for each in (shared, other):
                assert runner.run(each(Context(), "Hi")).text == "Hello"
        assert server.hung_up.acquire(timeout=30)
        assert server.ports[-1] == server.ports[-2]
        assert KEY not in server.headers[-1] and "who=first" not in server.headers[-1]
    assert shared._client(KEY).timeout.read is None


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
    with pytest.raises(InvalidSetting, match="differ"):
        model("openai:m@http://one/v1", base_url="http://other/v1")
    assert model("openai:m@http://one/v1", base_url="http://one/v1").name == "m"


def test_no_sdk_loads_before_a_call():
    code = (
        "import sys; from plait.agents import model; model('ollama:m', fallbacks=['anthropic:m']);"
        "assert not {'openai', 'anthropic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def compatible(server, profile=None, **options):
    server.profile = profile
    return OpenAIModel("m", base_url=server.url, **options)


def calling(arguments="{}", **fields):
    return {"function": {"name": "look", "arguments": arguments}, **fields}


def foreign(call_id, name="look"):
    """A call that another model made, and its result."""
    call = {"id": call_id, "name": name, "arguments": {}}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, result(call, "ok")]


@embedded
async def test_an_async_system_prompt_may_change_under_claudes_thinking(backend, server):
    async def system(state):
        return "Early." if state.turns == 0 else "Late."

    server.will(*(fake_provider.anthropic("", "{}") for _ in range(2)))
    server.will(fake_provider.anthropic("Done"))
    graph = agent("a", AnthropicModel("m", base_url=server.url), tools=[look], system=system)
    async with serve(backend, graph) as runtime:
        assert (
            await (await runtime.start(graph, {"prompt": "go"})).result(PATIENCE)
        ).answer == "Done"
    assert len(server.refusals) == 1  # and what it has thought since then goes back
    assert str(server.bodies[-1]).count("sealed") == 1
    assert server.bodies[-1]["system"] == "Late."


async def test_an_empty_reply_is_no_answer(server, make, says):
    server.will(says(" \n"))
    with pytest.raises(Retry, match="empty"):
        await make()(Context(), "Hi")


async def test_a_claim_of_calls_without_one_is_no_answer(server):
    server.will(chunks({"content": "Wait"}, finish="tool_calls"))
    server.will(blocks(({"type": "text", "text": "Wait"},), stop="tool_use"))
    for asked in (compatible(server), AnthropicModel("m", base_url=server.url)):
        with pytest.raises(Retry, match="has no call"):
            await asked(Context(), "Hi")


async def test_claude_is_prompted_once_when_it_is_silent_after_results(server):
    server.will(blocks(), fake_provider.anthropic("Paid"))
    reply = await AnthropicModel("m", base_url=server.url)(Context(), ["Hi", *foreign("a")])
    assert (reply.text, server.bodies[1]["messages"][-1]["content"][-1]["text"]) == (
        "Paid",
        "Continue.",
    )


class Tree(BaseModel):
    children: list["Tree"] = []


class Totals(BaseModel):
    totals: dict[str, int]


async def test_any_output_type_gets_its_real_value(api, server, make, says):
    for output, text, value in [
        (list[Total], '{"value": [{"amount": 1}]}', [Total(amount=1)]),
        (int | None, '{"value": 1}', 1),
        (tuple[int, str], '{"value": [1, "a"]}', (1, "a")),
        (dict[str, int], '{"value": 1}', {"value": 1}),
        (Tree, 'Here:\n```json\n{"children": [{}]}\n```', Tree(children=[Tree()])),
        (Totals, '{"totals": {"a": 1}}', Totals(totals={"a": 1})),
    ]:
        server.will(says(text))
        assert (await make()(Context(), "Hi", output=output)).output == value
    assert server.refusals == []
    if api == "anthropic":
        assert ["output_config" in body for body in server.bodies] == [True] * 2 + [False] * 4
        assert "totals" in server.bodies[-1]["system"]


async def test_odd_histories_and_schemas_become_valid_requests(server, make, says):
    one = {"properties": {"a": {"type": "integer"}}, "required": ["a"]}
    union = {"anyOf": [{"$ref": "#/$defs/One"}, {"properties": {"b": {"type": "array"}}}]}
    schemas = [{}, union | {"$defs": {"One": one}}]
    tools = [SimpleNamespace(spec=LOOK.spec | {"parameters": each}) for each in schemas]
    server.will(says("\n\n", "{}"), says("Done"))
    reply = await make()(Context(), " ", tools=tools)
    history = [" ", reply.message, "Early", result(reply.tool_calls[0], "")]
    history += [*foreign("a.1", "multi.parallel"), *foreign("a.1", "")]
    history += [{"role": "assistant", "content": text} for text in ("", "Well, ")]
    assert (await make()(Context(), history, tools=tools)).text == "Done"
    assert server.refusals == []
    assert "'properties': {'a': {'type': 'integer'}, 'b':" in str(server.bodies[0])


@pytest.mark.parametrize("profile", fake_provider.fake_rules.PROFILES)
async def test_each_server_takes_over_a_conversation_that_another_began(server, profile):
    asked = compatible(server, profile, max_tokens=9)
    history = ["Hi", *foreign("x" * 50), "And?"]
    for _ in range(2):
        refused = len(server.refusals)
        server.will(*[fake_provider.chat('{"amount": 1}')] * 2)
        for tools in ([LOOK], []):
            assert (await asked(Context(), history, tools=tools, output=Total)).output.amount == 1
            assert "amount" in str(server.bodies[-1])
    assert len(server.refusals) == refused  # it has learnt what this server needs


SIGNED = {"extra_content": {"google": {"thought_signature": "sealed"}}}
DETAIL = {"type": "reasoning.text", "index": 0}
THOUGHT = [{"type": "thinking", "thinking": [{"type": "text", "text": "sealed"}]}]


@embedded
@pytest.mark.parametrize(
    ("profile", "deltas", "on_call"),
    [
        ("gemini", [], SIGNED),
        ("deepseek", [{"reasoning_content": "sea"}, {"reasoning_content": "led"}], {}),
        ("vllm", [{"content": THOUGHT}], {}),
        (
            "openrouter",
            [
                {"reasoning_details": [DETAIL | piece]}
                for piece in ({"text": "Hm,"}, {"text": " so."}, {"signature": "sealed"})
            ],
            {},
        ),
    ],
)
async def test_what_a_server_adds_goes_back_also_after_shortening(
    backend, server, profile, deltas, on_call
):
    for number in range(3):
        server.will(chunks(*deltas, {"tool_calls": [calling(id=f"c{number}", **on_call)]}))
    server.will(chunks({"content": [{"type": "text", "text": "Done"}]}))
    graph = agent("a", compatible(server, profile), tools=[look], max_messages=4)
    async with serve(backend, graph) as runtime:
        assert (
            await (await runtime.start(graph, {"prompt": "go"})).result(PATIENCE)
        ).answer == "Done"
    assert server.refusals == []
    assert [str(body).count("sealed") for body in server.bodies] == [0, 1, 1, 1]


async def test_calls_are_told_apart_without_ids_or_indexes(server):
    one, two = {"id": 1}, {"id": 2}
    for parts, expected in [
        ([calling('{"id": 1}', id=""), calling('{"id": 2}', id="")], [one, two]),
        ([calling('{"id": 1}', index=0), calling('{"id": 2}', index=0)], [one, two]),
        ([calling(""), calling("")], [{}, {}]),
        ([calling('{"id"', index=0), calling(": 1}", index=0)], [one]),
        (
            [calling('{"id"', id="a"), calling('{"id": 2}', id="b"), calling(": 1}", id="a")],
            [one, two],
        ),
    ]:
        server.will(chunks({"tool_calls": parts}))
        calls = (await compatible(server)(Context(), "Hi")).tool_calls
        assert [call["arguments"] for call in calls] == expected
        assert len({call["id"] for call in calls}) == len(expected)


async def test_a_paused_turn_is_continued_and_kept_whole(server):
    summary = {"content": "So far", "encrypted_content": "hidden"}
    use = {"type": "mcp_tool_use", "id": "u", "name": "q", "server_name": "s", "input": {}}
    compacted = [{"type": "compaction", "input_tokens": 100, "output_tokens": 7}]
    first = blocks(
        ({"type": "compaction", "content": None}, {"type": "compaction_delta", **summary}),
        (use, {"type": "input_json_delta", "partial_json": '{"q": "tea"}'}),
        stop="pause_turn",
        iterations=compacted,
    )
    server.will(first, blocks(({"type": "text", "text": "Found"},)))
    reply = await AnthropicModel("m", base_url=server.url)(Context(), "Hi")
    paused = [{"type": "compaction", **summary}, use | {"input": {"q": "tea"}}]
    assert (
        server.bodies[1]["messages"][1]["content"] == paused == reply.message["raw"]["blocks"][:2]
    )
    assert (reply.text, reply.tool_calls) == ("Found", [])
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (120, 17)


async def test_reasoning_is_counted_once_wherever_it_is_reported(server):
    details = {"completion_tokens_details": {"reasoning_tokens": 94}}
    for used in [
        {"completion_tokens": 9, "total_tokens": 135, **details},
        {"completion_tokens": 9, "total_tokens": 135},
        {"completion_tokens": 9, **details},
        {"completion_tokens": 103, "total_tokens": 135, **details},
    ]:
        server.will(chunks({"content": "Hi"}, usage={"prompt_tokens": 32, **used}))
        assert (await compatible(server)(Context(), "Hi")).usage.output_tokens == 103


async def test_errors_are_read_by_their_text(server):
    for status, kind, text, outcome in [
        (429, "tokens", "Request too large for m on tokens per min", "rate limit"),
        (429, "quota", "Quota exceeded for metric: requests, limit: 0", "Add credit"),
        (400, "bad", "The input token count (9) exceeds the maximum", "Shorten the request"),
        (400, "bad", "API key not valid", "api_key="),
        (429, "tokens", "Please try again in 1m2.5s. Need 5 more? See /settings/billing", 62.5),
        (429, "tokens", "Please try again in 250ms.", 0.25),
        (429, "429", "Please retry after 20 seconds.", 20),
        (429, "insufficient_quota", "Allocated quota exceeded, please increase it", None),
        (400, "tool_use_failed", "Failed to call a function.", None),
    ]:
        server.will(error(status, kind, text))
        with pytest.raises(Fail if isinstance(outcome, str) else Retry) as raised:
            await compatible(server)(Context(), "Hi")
        found = raised.value
        assert outcome in str(found) if isinstance(found, Fail) else found.after == outcome


async def test_a_query_stays_a_query_and_off_the_record(server):
    server.profile, ctx = "azure", Context()
    server.will(error(500, "oops", "at ?code=hush-hush"))
    url = f"{server.url}/openai/deployments/d?api-version=1"
    with pytest.raises(Retry):
        await model(f"openai:m@{url}", api_key=KEY, extra_query={"code": "hush-hush"})(ctx, "Hi")
    assert server.paths == ["/openai/deployments/d/chat/completions?api-version=1&code=hush-hush"]
    assert f"api-key: {KEY}" in server.headers[0]
    assert "hush-hush" not in str(ctx._facts)


@embedded
async def test_odd_text_from_a_model_ends_no_conversation(backend, server, make, says):
    deep = '{"id": ' + "[" * 150 + "]" * 150 + "}"
    huge = json.dumps({"id": "x" * 800_000})
    server.will(says("a\ud800\0", deep, huge, '{"id": "\ud800"}'), says("a\ud83d\ude00 \udc00"))
    graph = agent("a", make(), tools=[look], attempts=1)
    async with serve(backend, graph) as runtime:
        state = await (await runtime.start(graph, {"prompt": "go"})).result(PATIENCE)
    assert state.answer == "a\U0001f600 \ufffd"
    assert ["Not run" in text for text in told(state.messages)] == [True] * 3


@embedded
async def test_a_chat_outlives_one_result_that_overflows(backend, server):
    server.window = 20_000
    server.will(fake_provider.chat("", '{"id": 20000}'), *[fake_provider.chat("ok")] * 3)
    graph = agent("a", compatible(server), tools=[look], chat=True)
    async with serve(backend, graph) as runtime:
        snapshot = await asks(await runtime.start(graph, {"prompt": "go"}), "message", "ok")
    assert "was cut" in told(snapshot.state["messages"])[0]


@embedded
async def test_a_chat_outlives_a_message_that_is_refused(backend, server):
    server.will(error(400, "content_filter", "Filtered"), fake_provider.chat("Hello"))
    graph = agent("a", compatible(server), chat=True)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph, {"prompt": "Rude"})
        assert "refused" in (await asks(run, "message")).state["answer"]
        await run.signal("message", "Sorry")
        await asks(run, "message", "Hello")
    assert "Rude" not in str(server.bodies[-1])


async def test_a_script_refuses_calls_and_results_that_do_not_pair_up():
    call, answer = foreign("a")
    for history in ([call], [answer], [call, answer, answer], [call, "Hi", call, answer]):
        with pytest.raises(Fail, match="no provider accepts"):
            await ScriptedModel(lambda _: "ok")(Context(), ["Hi", *history])


async def test_whole_calls_under_one_id_stay_apart(server):
    calls = [{"id": "0", "function": {"name": "look", "arguments": f'{{"n": {n}}}'}} for n in "12"]
    server.will(fake_provider.chunks({"tool_calls": calls}))
    first, second = (await compatible(server, "vllm")(Context(), "Hi", tools=[LOOK])).tool_calls
    assert (first["arguments"], second["arguments"]) == ({"n": 1}, {"n": 2})
    assert first["id"] != second["id"]


async def test_reasoning_left_in_the_text_does_not_spoil_typed_output(server):
    server.will(fake_provider.chat('<think>Is it {"amount": 2}?</think>\n{"amount": 1}'))
    assert (await compatible(server, "vllm")(Context(), "Hi", output=Total)).output.amount == 1


@pytest.mark.parametrize(
    "odd",
    [{"properties": []}, {"$defs": None}, {"anyOf": None}, {"oneOf": [{"required": True}]}],
)
async def test_a_malformed_part_of_a_schema_is_not_sent(server, odd):
    made = Tool("look", "", {"type": "object", **odd}, lambda: "")
    server.will(fake_provider.chat("Done"))
    assert (await compatible(server, "vllm")(Context(), "Hi", tools=[made])).text == "Done"
    assert server.bodies[0]["tools"][0]["function"]["parameters"]["properties"] == {}


@pytest.mark.parametrize(
    "options",
    [{"api_key": 5}, {"extra_headers": "x"}, {"extra_headers": {"a": 1}}, {"extra_body": 3}],
)
def test_an_option_of_the_wrong_type_is_named(options):
    with pytest.raises(InvalidSetting, match=next(iter(options))):
        OpenAIModel("m", **options)
