"""Only a tool's own code can say that nothing happened."""

import asyncio
from dataclasses import replace

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import StructuredTool, ToolException

from plait import END, START, Fail, Graph, InvalidValue, PlaitError, Retry, Runtime
from plait.agents import LangChainModel, Model, ScriptedModel, agent, langchain_tool, tool
from tests.agents.test_mcp import bank  # noqa: F401
from tests.support.graphs import State, results, serve, settle, single

ADVICE = "raise a new plait.Retry"
busy = ScriptedModel(lambda request: Retry("busy"))


class Own(Model):
    async def complete(self, request, progress):
        raise Fail("refused")


class Index:
    def retrieve(self, query):
        raise Retry("busy")


class AsyncIndex:
    async def retrieve(self, query):
        raise Fail("no such index")


class Delegating:
    def retrieve(self, query):
        return self.search(query)

    async def search(self, query):
        raise Retry("busy")


def when_busy(method):
    async def retrying(*arguments):
        try:
            return await method(*arguments)
        except ConnectionError:
            raise Retry("busy") from None

    return retrying


class Decorated:
    @when_busy
    async def retrieve(self, query):
        raise ConnectionError


def refuse():
    raise Fail("declined")


async def refuse_later():
    raise Retry("busy")


async def raised_again(ctx):
    [error] = await asyncio.gather(busy(ctx, "hi"), return_exceptions=True)
    raise error


async def in_a_group(ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(busy(ctx, "hi"))


CALLS = {
    "model": lambda ctx: busy(ctx, "hi"),
    "output": lambda ctx: ScriptedModel(["words"])(ctx, "hi", output=int),
    "subclass": lambda ctx: Own("own")(ctx, "hi"),
    "complete": lambda ctx: Own("own").complete(None, None),
    "fallback": lambda ctx: Own("own", fallbacks=[busy])(ctx, "hi"),
    "misuse": lambda ctx: busy("hi", ctx),
    "langchain": lambda ctx: LangChainModel(FakeListChatModel(responses=["a"]))(ctx, "hi"),
    "retriever": lambda ctx: AsyncIndex().retrieve("q"),
    "delegating": lambda ctx: Delegating().retrieve("q"),
    "decorated": lambda ctx: Decorated().retrieve("q"),
    "thread": lambda ctx: asyncio.to_thread(Index().retrieve, "q"),
    "loop": lambda ctx: asyncio.to_thread(asyncio.run, busy(ctx, "hi")),
    "gather": lambda ctx: asyncio.gather(busy(ctx, "hi")),
    "again": raised_again,
    "group": in_a_group,
    "node": lambda ctx: single(refuse)[1](),
    "async node": lambda ctx: single(refuse_later)[1](),
    "tool": lambda ctx: tool(refuse_later)(),
}


@pytest.fixture(autouse=True)
def own_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def settled(graph, input=None):
    async with Runtime(graph) as runtime:
        run, snapshot = await settle(runtime, graph, input)
        return snapshot, await results(run)


def paying(call):
    async def pay(ctx):
        await call(ctx)

    return pay


@pytest.mark.parametrize("name", CALLS)
async def test_an_error_that_a_tool_lets_through_leaves_it_in_doubt(name):
    graph, _ = single(paying(CALLS[name]), fails_on=(Exception, PlaitError, Fail, Retry))
    snapshot, outcomes = await settled(graph)
    assert outcomes == ["error"] and ADVICE in snapshot.doubts[0].cause


@pytest.mark.parametrize("name", ["model", "subclass", "retriever", "async node"])
async def test_so_does_one_from_a_coroutine_that_the_tool_returns(name):
    snapshot, outcomes = await settled(single(lambda ctx: CALLS[name](ctx))[0])
    assert outcomes == ["error"] and ADVICE in snapshot.doubts[0].cause


async def test_an_undo_is_a_tool_too(backend):
    graph = Graph("trip", State)
    book = graph.tool(lambda: None, name="book")
    book.undo(lambda: Index().retrieve("q"))
    graph.chain(START, book, graph.compute(refuse), END)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        assert await results(run) == ["success", "fail", "error"]
    assert "Retry: busy. This came from the tool's call of Index," in snapshot.doubts[0].cause


async def own_word(ctx):
    try:
        await busy(ctx, "hi")
    except Retry as error:
        raise Retry("not paid yet") from error


class Shop:
    def retrieve(self):
        self.charge()

    def charge(self):
        raise Fail("declined")


def lost():
    raise InvalidValue("no such account")


@pytest.mark.parametrize(
    ("body", "options", "outcomes"),
    [
        (own_word, {}, ["retry"] * 3),
        (Shop().retrieve, {}, ["fail"]),
        (lambda: Shop().charge(), {}, ["fail"]),
        (lost, {"fails_on": ValueError}, ["fail"]),
        (paying(CALLS["misuse"]), {"fails_on": InvalidValue}, ["fail"]),
        (paying(CALLS["model"]), {"read_only": True}, ["retry"] * 3),
        (paying(CALLS["subclass"]), {"kind": "model"}, ["fail"]),
    ],
)
async def test_a_tools_own_word_counts_and_so_does_any_without_an_effect(body, options, outcomes):
    snapshot, logged = await settled(single(body, **options)[0])
    assert (snapshot.status, logged) == ("failed", outcomes)


async def test_an_idempotent_tool_is_tried_again_and_then_in_doubt():
    snapshot, outcomes = await settled(single(paying(CALLS["subclass"]), idempotent=True)[0])
    assert (snapshot.status, outcomes) == ("in_doubt", ["error"] * 3)


async def used(made):
    graph = agent("clerk", model=ScriptedModel([(made.name, {}), "Sorry."]), tools=[made])
    return await settled(graph, {"prompt": "Go"})


async def test_an_agents_model_is_not_told_that_such_a_call_failed():
    snapshot, _ = await used(tool(paying(CALLS["subclass"])))
    assert ADVICE in snapshot.doubts[0].cause


async def test_only_the_tools_of_an_mcp_listing_speak_through_it(bank):  # noqa: F811
    tools = bank.tools(only=["pay", "broken"], policy={"broken": {"read_only": True}})
    pay, broken = tools
    snapshot, _ = await used(broken.using(read_only=False))
    assert ADVICE in snapshot.doubts[0].cause

    tools.close()
    bank.journal.unlink()
    bank.journal.mkdir()  # so that the server cannot start again
    try:
        snapshot, outcomes = await used(pay.using(attempts=1))
        assert snapshot.status == "completed" and "retry" in outcomes
        snapshot, _ = await settled(single(paying(lambda ctx: tools.call(ctx, "hang")))[0])
        assert "call of McpTools" in snapshot.doubts[0].cause
    finally:
        bank.journal.rmdir()
        bank.journal.touch()


async def test_a_langchain_tool_that_is_no_longer_read_only_may_have_acted():
    def pay() -> str:
        """Pay."""
        raise ToolException("no receipt")

    made = langchain_tool(StructuredTool.from_function(pay, handle_tool_error=True), read_only=True)
    snapshot, _ = await used(made.using(read_only=False))
    assert ADVICE in snapshot.doubts[0].cause


async def test_arguments_that_no_longer_fit_say_nothing_of_an_earlier_attempt():
    paid = []

    def pay():
        paid.append(1)
        raise OSError("the reply was lost")

    def parser(arguments):
        if paid:
            raise InvalidValue("currency is required")
        return arguments

    snapshot, _ = await used(replace(tool(pay, idempotent=True, backoff=0.001), parser=parser))
    assert (snapshot.status, paid) == ("in_doubt", [1])
