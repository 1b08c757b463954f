"""The LangChain adapters, with real langchain-core classes and a fake chat model."""

import inspect
from types import SimpleNamespace

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException, tool
from pydantic import BaseModel, SecretStr

from plait import Context, Fail, InvalidGraph, InvalidValue, Retry, Runtime
from plait.agents import LangChainModel, Price, agent, langchain_tool

USAGE = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}


class FakeChat(BaseChatModel):
    replies: list
    seen: list = []  # noqa: RUF012 (pydantic copies it)
    api_key: SecretStr = SecretStr("sk-hunter2")

    @property
    def _llm_type(self):
        return "fake"

    def bind_tools(self, tools):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.replies.pop(0))])

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        self.seen.append((messages, options))
        for chunk in self.replies.pop(0):
            if isinstance(chunk, Exception):
                raise chunk
            yield ChatGenerationChunk(
                message=AIMessageChunk(chunk) if type(chunk) is str else chunk
            )


def end(reason="stop"):
    usage = USAGE | {"input_token_details": {"cache_read": 4}}
    return AIMessageChunk("", response_metadata={"finish_reason": reason}, usage_metadata=usage)


def calling(args, id=None, name=None):
    return AIMessageChunk("", tool_call_chunks=[{"name": name, "args": args, "id": id, "index": 0}])


def model_of(*replies, **options):
    return LangChainModel(FakeChat(replies=list(replies), **options), price=Price(1e6, 1e6, 0))


async def test_an_agent_runs_a_tool_but_never_on_arguments_that_langchain_repaired(tmp_path):
    paid = []

    @tool
    def pay(amount: int, config: RunnableConfig) -> str:
        """Pay someone."""
        paid.append((amount, len(config["metadata"]["idempotency_key"])))
        return "paid"

    thought = {"type": "thinking", "thinking": "hm", "signature": "abc"}
    chat = FakeChat(
        replies=[
            [calling('{"amount": 1', "a", "pay"), end("tool_calls")],
            [AIMessageChunk([thought]), calling('{"amount": 1', "b", "pay"), calling("2}"), end()],
            ["All ", "done", end()],
        ]
    )
    graph = agent("payer", LangChainModel(chat), tools=[langchain_tool(pay)], system="Be brief")
    async with Runtime(graph, log=f"sqlite:///{tmp_path / 'plait.db'}") as runtime:
        state = await (await runtime.start(graph, {"prompt": "Pay 12"})).result(30)
    assert (state.answer, paid) == ("All done", [(12, 36)])
    (system, _, _, refusal, second, result), options = chat.seen[-1]
    assert (system.content, refusal.status, result.content) == ("Be brief", "error", "paid")
    assert second.content[0] == thought and second.tool_calls[0]["args"] == {"amount": 12}
    assert options["tools"][0]["function"]["description"] == "Pay someone."


async def test_structured_output_is_streamed_parsed_and_priced():
    class Total(BaseModel):
        amount: int

    chunks = []
    ctx, model = Context(_emit=chunks.append), model_of(['{"amount"', ": 3}", end()])
    assert (await model(ctx, "Sum", output=Total)).output == Total(amount=3)
    assert chunks == ['{"amount"', ": 3}"]
    used = {"input_tokens": 6, "output_tokens": 2, "cache_read_tokens": 4, "cost": 8}
    assert ctx._facts["usage"] == used


async def test_a_truncated_reply_is_no_success_and_is_still_counted():
    ctx = Context()
    with pytest.raises(Fail, match=r"cut short \(length\)"):
        await model_of(["Half", end("length")])(ctx, "Go")
    assert ctx._facts["usage"]["output_tokens"] == 2
    with pytest.raises(Retry, match="without a finish reason"):
        await model_of(["Half"])(Context(), "Go")


async def test_a_model_that_does_not_stream_keeps_its_invalid_calls():
    bad = {"name": "pay", "args": "{oops", "id": "b", "error": None}
    good = {"name": "pay", "args": {"amount": 1}, "id": "a"}
    whole = AIMessage("Hi", tool_calls=[good], invalid_tool_calls=[bad])
    reply = await model_of(whole, disable_streaming=True)(Context(), "Go")
    assert [call["arguments"] for call in reply.tool_calls] == [{"amount": 1}, "{oops"]


@pytest.mark.parametrize(("status", "kind"), [(401, Fail), (429, Retry), (503, Retry)])
async def test_errors_are_sorted_by_status_and_lose_the_key(status, kind):
    error = RuntimeError("bad key sk-hunter2")
    error.body = {"message": str(error)}
    error.status_code, error.response = status, SimpleNamespace(headers={"retry-after": "7"})
    with pytest.raises(kind, match=r"bad key \*\*\*") as raised:
        await model_of([error])(Context(), "Go")
    assert kind is Fail or raised.value.after == 7


async def test_a_handled_tool_error_is_definite_only_without_an_effect():
    @tool
    async def send(to: str, copies: int = 2) -> str:
        """Send."""
        raise ToolException("half sent")

    send.handle_tool_error = True
    made = langchain_tool(send)
    assert inspect.iscoroutinefunction(made.function)
    assert made.parse({"to": "a"}) == {"to": "a", "copies": 2}
    with pytest.raises(InvalidValue, match="copies"):
        made.parse({"to": "a", "copies": "500"})
    with pytest.raises(ToolException, match="half sent"):
        await made(Context(), to="a")
    with pytest.raises(Fail, match="half sent"):
        await langchain_tool(send, read_only=True)(Context(), to="a")


def test_other_objects_are_refused():
    with pytest.raises(InvalidGraph, match="unbound"):
        LangChainModel(FakeChat(replies=[]).bind(temperature=0))
    with pytest.raises(InvalidGraph, match="plain function"):
        langchain_tool(len)
