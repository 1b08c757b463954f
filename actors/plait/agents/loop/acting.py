"""A tool's step: it calls the function, and adds the result to the conversation."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

from pydantic_core import to_json
from typing_extensions import TypedDict

from plait.agents.loop.toolbox import Slot
from plait.agents.messages import Message, result
from plait.agents.results import as_result, drain, drain_async
from plait.agents.tools import Tool
from plait.graph.callables import call_taking, call_with, layers, parameters
from plait.graph.context import Context
from plait.graph.functions import is_async, is_async_generator, is_generator
from plait.graph.outcomes import NOT_DONE, Fail, Retry
from plait.graph.retriever import Passage, Retriever, retrieve_body
from plait.graph.schema import StateSchema
from plait.protocol.errors import InvalidValue, PlaitError


def tool_body(slot: Slot, results: str, *, reconciles: bool = False) -> Callable[[Context], Any]:
    """It runs in a thread, unless the function is async. `results` is the field that it writes."""
    function: Any = slot.policy["reconcile"] if reconciles else None  # None for an MCP server's
    if isinstance(own := slot.source, Tool) and not reconciles:
        function = own.function if own.retriever is None else _searching(own.retriever)

    taken = parameters(function) if function else None

    def begin(ctx: Context) -> Any:
        tool = slot.tool(ctx.item)
        try:
            arguments = tool.parse(ctx.item["arguments"])
        except InvalidValue as error:  # a deploy has changed the tool since the call was checked
            if reconciles:
                return None
            why = f"its arguments no longer fit: {error}"
            # `Fail` would also speak for an earlier attempt, which may have acted.
            raise (Fail(why) if ctx.attempt == 1 else Retry(why, after=0)) from None
        if taken is None:
            return call_with(tool.function, arguments, ctx)
        return call_taking(taken, function, arguments, ctx)

    def end(ctx: Context, value: Any) -> Any:
        if reconciles and (value is None or value is NOT_DONE):
            return value
        try:
            return {results: [answered(ctx.item, drain(value))]}
        except (Fail, Retry) as error:
            if is_generator(layers(function)[-1]) or slot.policy.get("read_only"):
                raise
            raise PlaitError(
                f"An iterator that the tool returned raised {error!r}, "
                "which does not say whether the tool had already acted."
            ) from error

    async def awaited(ctx: Context, value: Any) -> Any:
        return end(ctx, await drain_async(value))

    async def async_body(ctx: Context) -> Any:
        return await awaited(ctx, begin(ctx))

    def body(ctx: Context) -> Any:
        value = begin(ctx)
        later = inspect.isawaitable(value) or isinstance(value, AsyncIterator)
        return awaited(ctx, value) if later else end(ctx, value)

    on_loop = function is None or is_async(function) or is_async_generator(function)
    return async_body if on_loop else body


def answered(call: Any, value: Any) -> Message:
    text, files = as_result("Done." if value is None else value)
    if call.get("edited"):
        edited = to_json(call["arguments"]).decode()
        text = f"A person changed the arguments to {edited}.\n{text}"
    return result(call, text, files=files)


def passages_text(passages: Iterable[Mapping[str, Any]]) -> str:
    found = (f"[{passage['source']}]\n{passage['text']}" for passage in passages)
    return "\n\n".join(found) or "Nothing was found."


class _Found(TypedDict):
    passages: list[Passage]


def _searching(retriever: Retriever) -> Callable[[str, Context], Any]:
    retrieve = retrieve_body(retriever, lambda query, _: query, StateSchema(_Found), "passages")

    async def later(found: Any) -> str:
        return passages_text(map(vars, (await found)["passages"]))

    def search(query: str, ctx: Context) -> Any:
        found = retrieve(query, ctx)
        return (
            later(found)
            if inspect.isawaitable(found)
            else passages_text(map(vars, found["passages"]))
        )

    return search
