"""The toolsets that really list and call tools, with that work moved into steps.

Wrappers around them, which rename or filter tools, stay in the flow.
"""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Final, Self

from pydantic import ValidationError
from pydantic_ai import (
    AbstractToolset,
    FunctionToolset,
    RunContext,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.durable_exec import JSON_CODEC, DynamicToolsResult
from pydantic_ai.toolsets import DynamicToolset

from plait import Retry
from plait.adapters.pydantic_ai import private, tools
from plait.adapters.pydantic_ai.functions import prompt_step
from plait.adapters.pydantic_ai.outcomes import Tell, retrieve
from plait.adapters.pydantic_ai.records import arguments_of
from plait.adapters.pydantic_ai.turns import current
from plait.adapters.steps import Arguments
from plait.diagnostics import logger
from plait.graph.outcomes import describe_error

LIST_TOOLS: Final = "list_tools"

Toolset = AbstractToolset[Any]
Context = RunContext[Any]


def in_steps(leaf: Toolset) -> Toolset:
    if is_local(leaf):
        return Local(private.with_toolset_prompts(leaf, prompt_step))
    is_builtin = type(leaf).__module__.startswith("pydantic_ai.toolsets.")
    return leaf if is_builtin and not isinstance(leaf, DynamicToolset) else Remote(leaf)


def steps_beside_tools(leaf: Toolset) -> list[Any]:
    """The functions that stand in for its instructions and its validators of arguments."""
    if not (isinstance(leaf, FunctionToolset) and is_local(leaf)):
        return []
    checked = (tool for tool in leaf.tools.values() if tool.args_validator)
    steps = [_validator_step(tool.name, _call) for tool in checked]
    private.with_toolset_prompts(leaf, lambda function: steps.append(prompt_step(function)))
    return steps


def is_local(leaf: Toolset) -> bool:
    """Whether its tools are plain functions, which can be listed without reaching the outside."""
    methods = ("get_tools", "get_instructions", "for_run", "for_run_step", "__aenter__")
    return all(getattr(type(leaf), each) is getattr(FunctionToolset, each) for each in methods)


@dataclass
class _Leaf(WrapperToolset[Any]):
    @property
    def id(self) -> str | None:
        return self.wrapped.id

    @property
    def label(self) -> str:
        return self.wrapped.label

    def visit_and_replace(self, visitor: Callable[[Toolset], Toolset]) -> Toolset:
        return self

    async def call_tool(
        self, name: str, tool_args: Arguments, ctx: Context, tool: ToolsetTool[Any]
    ) -> Any:
        async def run(own: Context, edited: Arguments | None) -> Any:
            return await self._call(name, tool_args, edited, own, tool)

        if (flow := current()) is None:
            return await run(ctx, None)
        call = private.tool_call(ctx)
        step, arguments = (call.tool_name, arguments_of(call)) if call else (name, tool_args)
        if self._stays_in_flow(tool) and step not in flow.turn.steps.options:
            return await run(ctx, None)

        async def wrapped(own: Context, edited: Arguments | None) -> Any:
            return await private.as_result(await run(own, edited))

        schema = tool.tool_def.parameters_json_schema
        signature = tools.signature_of(schema, tool.args_validator, ctx, arguments, tool_args)
        end = await tools.call_tool(
            flow, step, arguments, ctx, wrapped, tools.write_return, signature
        )
        return tools.read_return(end)

    async def _call(
        self, name: str, args: Arguments, edited: Arguments | None, ctx: Context, tool: Any
    ) -> Any:
        raise NotImplementedError

    def _stays_in_flow(self, tool: ToolsetTool[Any]) -> bool:
        return False


@dataclass
class Local(_Leaf):
    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        return {
            name: replace(tool, args_validator_func=_validator_step(name, tool.args_validator_func))
            if tool.args_validator_func and not self._stays_in_flow(tool)
            else tool
            for name, tool in (await self.wrapped.get_tools(ctx)).items()
        }

    async def _call(
        self, name: str, args: Arguments, edited: Arguments | None, ctx: Context, tool: Any
    ) -> Any:
        if edited is not None:
            args = await _validated(tool, edited, ctx, fully=True)
        return await self.wrapped.call_tool(name, args, ctx, tool)

    def _stays_in_flow(self, tool: ToolsetTool[Any]) -> bool:
        return tool.tool_def.durable is False and getattr(tool, "is_async", False)


@dataclass
class Remote(_Leaf):
    """A flow cannot hold a connection, so each step enters the toolset for itself."""

    _listed: Any = field(default=None, init=False)
    _listing: DynamicToolsResult | None = field(default=None, init=False)

    async def for_run(self, ctx: Context) -> Toolset:
        return Remote(self.wrapped)

    async def for_run_step(self, ctx: Context) -> Toolset:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: Any) -> None:
        pass

    async def get_instructions(self, ctx: Context) -> Any:
        return self._listing and self._listing.instructions

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        if self._listing is None or not getattr(self.wrapped, "cache_tools", False):
            self._listing = await self._list(ctx)
        return {
            name: ToolsetTool(
                toolset=self.wrapped,
                tool_def=info.tool_def,
                max_retries=info.max_retries,
                args_validator=tools.ANYTHING,
                args_validator_func=self._validator(info.tool_def)
                if info.has_args_validator
                else None,
            )
            for name, info in self._listing.tools.items()
        }

    async def _list(self, ctx: Context) -> DynamicToolsResult:
        if (flow := current()) is None:
            return await private.get_dynamic_tools(self.wrapped, ctx)
        last = self._listed

        def write(listing: DynamicToolsResult) -> Any:
            plain = JSON_CODEC.dump(DynamicToolsResult, listing)
            return None if plain == last else plain

        listed = await retrieve(
            flow, LIST_TOOLS, ctx, lambda own: private.get_dynamic_tools(self.wrapped, own), write
        )
        self._listed = listed or last
        listing: DynamicToolsResult = JSON_CODEC.load(DynamicToolsResult, self._listed)
        return listing

    def _validator(self, definition: Any) -> Callable[..., Any]:
        async def validate(ctx: Context, /, **args: Any) -> None:
            async with self._entered(definition, ctx) as (_, tool):
                await _validated(tool, args, ctx, fully=True)

        return _validator_step(definition.name, validate)

    async def _call(
        self, name: str, args: Arguments, edited: Arguments | None, ctx: Context, tool: Any
    ) -> Any:
        async with self._entered(tool.tool_def, ctx) as (toolset, own):
            given = args if edited is None else edited
            args = await _validated(own, given, ctx, fully=edited is not None)
            return await toolset.call_tool(name, args, ctx, own)

    @asynccontextmanager
    async def _entered(self, definition: Any, ctx: Context) -> AsyncIterator[tuple[Toolset, Any]]:
        """Neither a failure to connect nor one to disconnect is a reason for doubt."""
        stack = AsyncExitStack()
        try:
            try:
                entering = private.stepped_toolset_for_unit(self.wrapped, ctx)
                toolset = await stack.enter_async_context(entering)
                tool = await toolset.get_tool_for_tool_def(definition, ctx)
            except Exception as error:
                why = describe_error(error)
                raise Retry(f"{self.label} could not be reached for the call: {why}") from error
            yield toolset, replace(tool, tool_def=definition)
        finally:
            try:
                await stack.aclose()
            except Exception as error:
                logger().warning(f"{self.label} could not be closed: {describe_error(error)}")


async def _validated(tool: Any, given: Arguments, ctx: Context, *, fully: bool) -> Arguments:
    """Arguments that the flow could not check. The tool has not begun, so the model is told."""
    try:
        args: Arguments = tool.args_validator.validate_python(given, context=ctx.validation_context)
        if fully and tool.args_validator_func:
            await _call(tool.args_validator_func, ctx, args)
    except ValidationError as error:
        raise Tell from error
    return args


def _validator_step(name: str, validator: Callable[..., Any]) -> Callable[..., Any]:
    async def validate(ctx: Context, /, **args: Any) -> None:
        if (flow := current()) is None:
            return await _call(validator, ctx, args)
        step, key = validate.__name__, ctx.tool_call_id
        await retrieve(flow, step, ctx, lambda own: _call(validator, own, args), bool, key=key)

    validate.__name__ = f"{name}.validate"
    return validate


async def _call(validator: Callable[..., Any], ctx: Context, args: Arguments) -> None:
    if inspect.isawaitable(result := validator(ctx, **args)):
        await result
