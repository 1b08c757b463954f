"""LangChain's tools, as Plait's."""

import asyncio
import copy
import functools
import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, Unpack, get_args, get_origin

from pydantic import BaseModel

from plait.agents.langchain import langchain_core
from plait.agents.results import as_text, drain_async
from plait.agents.tools import Arguments, Tool, ToolPolicy
from plait.diagnostics import logger
from plait.graph.callables import parameters
from plait.graph.context import Context
from plait.graph.relays import fail_as_read_only
from plait.protocol.errors import InvalidGraph, InvalidValue

_NO_COMMANDS = "Plait's agent cannot apply a LangGraph Command. Return the result itself."


def langchain_tool(tool: Any, /, *, name: str | None = None, **policy: Unpack[ToolPolicy]) -> Tool:
    """Wrap a LangChain tool. It finds the step's key in its metadata, as `idempotency_key`."""
    base = langchain_core("tools").BaseTool
    if not isinstance(tool, base):
        raise InvalidGraph(
            f"langchain_tool takes a LangChain tool, not a {type(tool).__name__}. "
            "For a plain function, use plait.agents.tool."
        )
    injected = _check_needs(tool)
    if tool.return_direct:
        logger().warning("return_direct has no effect: the model gets the result", tool=tool.name)
    spec = langchain_core("utils.function_calling").convert_to_openai_tool(tool)["function"]
    properties = spec["parameters"].get("properties", {})
    if "ctx" in properties:
        raise InvalidGraph(
            f"The tool {tool.name!r} has an argument ctx. Rename it: Plait needs that."
        )

    def request(ctx: Context, arguments: Arguments) -> tuple[Any, Any]:
        call = {"type": "tool_call", "id": ctx.key, "name": tool.name, "args": arguments}
        return call, {"metadata": {"idempotency_key": ctx.key}}

    def fail(error: Exception) -> NoReturn:
        if policy.get("read_only"):
            fail_as_read_only(str(error))
        raise error

    def content(ctx: Context, answer: Any) -> Any:
        if isinstance(answer, list):
            return [content(ctx, each) for each in answer]
        if _is_a(type(answer), "Command"):
            update = answer.update if isinstance(answer.update, dict) else {}
            said = update.get("messages") if update.keys() == {"messages"} else None
            if answer.goto or answer.resume or not isinstance(said, list) or len(said) != 1:
                fail(InvalidGraph(f"The tool {tool.name!r} has run. {_NO_COMMANDS}"))
            answer = said[0]  # it only carries the tool's result
        if getattr(answer, "status", None) == "error":  # the tool has handled its own exception
            fail(langchain_core("tools").ToolException(answer.text))
        if (artifact := getattr(answer, "artifact", None)) is not None:
            try:
                ctx.record(artifact=artifact)
            except InvalidValue:
                ctx.record(artifact=as_text(artifact))
        return getattr(answer, "content", answer)

    def blocking(ctx: Context, **arguments: Any) -> Any:
        return content(ctx, _with_whole_results(tool).invoke(*request(ctx, arguments)))

    async def awaited(ctx: Context, **arguments: Any) -> Any:
        return content(ctx, await _with_whole_results(tool).ainvoke(*request(ctx, arguments)))

    def parser(arguments: Arguments) -> Arguments:
        """Bad arguments must be found before the call, when an exception would mean doubt."""
        plain.parse(arguments)  # strictly, so that an approval's condition never sees "500" for 500
        if forged := injected & arguments.keys():
            raise InvalidValue(f"{min(forged)}: the tool takes no such argument")
        if model := _validating(tool):
            model.model_validate(arguments)
        return defaults | arguments

    # A blocking tool runs in Plait's own thread, which knows when a timed-out call really ends.
    is_async = getattr(tool, "coroutine", type(tool)._arun is not base._arun)
    function = awaited if is_async else blocking
    about = spec.get("description", "")
    plain = Tool(name or tool.name, about, spec["parameters"], function, policy)
    defaults = {key: each["default"] for key, each in properties.items() if "default" in each}
    return replace(plain, parser=parser)


def _check_needs(tool: Any) -> set[str]:
    """Refuse a tool that needs LangGraph around it. Gives the names of its injected arguments."""
    functions = [getattr(tool, each, None) for each in ("func", "coroutine", "_run", "_arun")]
    needs = [
        (name, [field.annotation, *field.metadata], field.is_required())
        for name, field in getattr(tool.args_schema, "model_fields", {}).items()
    ]
    for function in filter(inspect.isroutine, functions):
        needs += [(p.name, [p.annotation], p.default is p.empty) for p in parameters(function)]
        returns = getattr(function, "__annotations__", {}).get("return")
        if _is_a(returns, "Command") or str(returns).partition("[")[0] == "Command":
            raise InvalidGraph(f"The tool {tool.name!r} is refused: {_NO_COMMANDS}")
    injected = set()
    for name, hints, required in needs:
        if any(_is_a(hint, "InjectedToolArg") or _is_a(hint, "ToolRuntime") for hint in hints):
            injected.add(name)
            if required and not any(_is_a(hint, "InjectedToolCallId") for hint in hints):
                raise InvalidGraph(
                    f"The tool {tool.name!r} expects {name!r} to be injected, and Plait's agent "
                    "has no LangGraph runtime, state or store to give it. Write it with "
                    "plait.agents.tool, and take what it needs from ctx.deps."
                )
    return injected


def _is_a(hint: Any, name: str) -> bool:
    """Whether a hint mentions a class. By its name, since LangGraph need not be installed."""
    cls = get_origin(hint) or hint
    bases = (cls if isinstance(cls, type) else type(cls)).__mro__
    found = any(base.__name__ == name and base.__module__.startswith("lang") for base in bases)
    return found or any(_is_a(each, name) for each in get_args(hint))


def _with_whole_results(tool: Any) -> Any:
    """LangChain calls `str` on a result, which abbreviates an array and never runs a generator."""

    def whole(value: Any) -> Any:
        if tool.response_format == "content_and_artifact" and isinstance(value, tuple) and value:
            return (whole(value[0]), *value[1:])
        if isinstance(value, str) or any(
            _is_a(type(each), "ToolOutputMixin")
            for each in (value[:1] if isinstance(value, list) else [value])
        ):
            return value
        with suppress(Exception):
            if not isinstance(value, Iterator) and "..." not in str(value):
                return value
        return as_text(value)

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        value = tool._run(*args, **kwargs)
        if inspect.isawaitable(value) or isinstance(value, AsyncIterator):
            value = asyncio.run(drain_async(value))
        return whole(value)

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        return whole(await drain_async(tool._arun(*args, **kwargs)))

    twin = copy.copy(tool)
    vars(twin).update(_run=run, _arun=arun)
    return twin


def _validating(tool: Any) -> Any:
    """The tool's own pydantic model, unless it has injected fields, which no call would fill."""
    model = tool.args_schema
    is_model = isinstance(model, type) and issubclass(model, BaseModel)
    if is_model and model.model_fields.keys() == tool.tool_call_schema.model_fields.keys():
        return model
    return None
