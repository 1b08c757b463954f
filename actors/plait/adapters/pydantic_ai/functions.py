"""The user's functions other than tools, as steps, since they may reach the outside."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Final

from pydantic import ValidationError
from pydantic_ai import InstructionPart, ModelMessage, ModelRetry, RunContext, TemplateStr
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory
from pydantic_ai.durable_exec import JSON_CODEC

from plait import InvalidValue
from plait.adapters.pydantic_ai import history, private
from plait.adapters.pydantic_ai.outcomes import Tell, retrieve
from plait.adapters.pydantic_ai.records import arguments_of
from plait.adapters.pydantic_ai.tools import call_tool, signature_of
from plait.adapters.pydantic_ai.turns import current
from plait.adapters.pydantic_ai.values import read, write, write_any
from plait.adapters.signatures import ToolSignature
from plait.adapters.steps import Arguments, Refusal
from plait.graph.flows.returns import result_type

Context = RunContext[Any]
_PROMPT: Final[Any] = str | InstructionPart | None


def name_of(function: Any, otherwise: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else otherwise


def _named(step: Any, function: Any, name: str) -> Any:
    """A history refers to a dynamic system prompt by its qualified name."""
    step.__name__, step.__qualname__ = name, getattr(function, "__qualname__", name)
    return step


def prompt_step(function: Any) -> Any:
    if isinstance(function, TemplateStr):
        return function
    name = name_of(function, "instructions")

    async def step(ctx: Context) -> Any:
        if (flow := current()) is None:
            return await private.run_prompt(function, ctx)
        plain = await retrieve(
            flow,
            name,
            ctx,
            lambda own: private.run_prompt(function, own),
            lambda prompt: JSON_CODEC.dump(_PROMPT, prompt),
        )
        return JSON_CODEC.load(_PROMPT, plain)

    return _named(step, function, name)


def validator_step(validator: Any, output_types: Sequence[Any]) -> Any:
    name = name_of(validator.function, "output_validator")

    async def step(ctx: Context, output: Any) -> Any:
        if (flow := current()) is None:
            return await validator.validate(output, ctx)
        hints = [type(output), *output_types, Any]
        place, plain = await retrieve(
            flow,
            name,
            ctx,
            lambda own: validator.validate(deepcopy(output), own),
            lambda valid: write_any(hints, valid),
            key=ctx.tool_call_id,
        )
        return read(hints[place], plain)

    return _named(step, validator.function, name)


def output_step(schema: Any) -> Any:
    """An output function is a tool that ends the run, so it too may have an effect."""
    name = name_of(schema.function, "output")
    hint = result_type(schema.function, name)

    async def step(args: Arguments, ctx: Context) -> Any:
        async def run(own: Context, edited: Arguments | None) -> Any:
            try:
                given = args if edited is None else schema.validator.validate_python(edited)
            except ValidationError as error:
                raise Tell from error
            return await schema.call(given, own)

        if (flow := current()) is None:
            return await run(ctx, None)
        # The validated arguments may hold defaults that differ each time, such as a new id.
        call = private.tool_call(ctx)
        arguments = arguments_of(call) if call else _texts(args)
        signature = signature_of(schema.json_schema, schema.validator, ctx, arguments, args)
        end = await call_tool(
            flow, name, arguments, ctx, run, lambda v: {"value": write(hint, v)}, signature
        )
        if isinstance(end.result, Refusal):
            raise ModelRetry(end.result.text)
        with flow.ending_on_error():
            try:
                return read(hint, end.result["value"])
            except InvalidValue as error:
                raise InvalidValue(
                    f"The doubt of {name!r} was settled without a result that can be the run's "
                    "output. Fork the run from before that, and give result= as the function would."
                ) from error

    vars(step).update(output_type=hint, signature=ToolSignature(schema.json_schema))
    return _named(step, schema.function, name)


def _texts(args: Arguments) -> Arguments:
    return {name: value for name, value in args.items() if type(value) in (str, int, float, bool)}


def history_step(capability: AbstractCapability[Any], seen: Callable[[Any], Any]) -> Any:
    """An async processor may ask a model for a summary. A plain one stays in the flow."""
    if not isinstance(capability, ProcessHistory):
        return capability
    if not private.is_async_callable(capability.processor):
        return capability
    name = name_of(capability.processor, "process_history")

    async def step(ctx: Context, messages: list[ModelMessage]) -> list[ModelMessage]:
        if (flow := current()) is None:
            return await capability.process_history(ctx, messages)

        async def process(own: Context) -> list[Any]:
            before = history.write(messages)
            after = await capability.process_history(own, deepcopy(messages))
            return history.difference(before, history.write(after))

        edit = await retrieve(flow, name, ctx, process, list)
        return history.edited(messages, edit, lambda plain: history.read([plain])[0])

    return replace(capability, processor=seen(_named(step, capability.processor, name)))
