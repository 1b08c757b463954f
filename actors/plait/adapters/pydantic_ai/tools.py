"""A tool call as a step, beneath Pydantic AI's own handling of errors."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Final

from pydantic import ValidationError
from pydantic_ai import (
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
    ToolReturn,
)
from pydantic_core import SchemaValidator, core_schema

from plait import InvalidValue
from plait.adapters.pydantic_ai.outcomes import Loan, Outcome, Tell, read_result, write_result
from plait.adapters.pydantic_ai.records import arguments_of
from plait.adapters.pydantic_ai.turns import Flow, Runs, UnitBody
from plait.adapters.signatures import Schema, ToolSignature
from plait.adapters.steps import Arguments, Native, Refusal, ToolEnd
from plait.graph.outcomes import describe_error

Tool = Callable[[RunContext[Any], Arguments | None], Awaitable[Any]]  # given any edited arguments

ANYTHING: Final = SchemaValidator(core_schema.any_schema())  # for a tool that a step validates
_REJECTED: Final = (-32600, -32601, -32602)  # JSON-RPC's codes for a call that never began


def signature_of(
    schema: Schema, validator: Any, ctx: RunContext[Any], *known: Arguments
) -> ToolSignature:
    """`known` are the model's arguments and what the agent, with its hooks, has made of them."""
    if validator is ANYTHING:
        return ToolSignature(schema)

    def validate(given: Arguments) -> Arguments:
        is_known = known and given == known[0]
        valid = known[1] if is_known else validator.validate_python(given, context=context)
        if len(valid) == 1 and valid.keys().isdisjoint(schema.get("properties", ())):
            [only] = valid.values()  # whose fields the model is shown as the arguments
            return dict(only if isinstance(only, dict) else getattr(only, "__dict__", {}))
        return dict(valid)

    context = ctx.validation_context
    return ToolSignature(schema, validate)


async def approve(
    flow: Flow, ctx: RunContext[Any], call: ToolCallPart
) -> ToolApproved | ToolDenied:
    id = flow.next_id("approval", ctx.run_step, call.tool_call_id)
    tools, signature = ctx.tool_manager and ctx.tool_manager.tools, None
    if tools and (tool := tools.get(call.tool_name)):
        signature = signature_of(tool.tool_def.parameters_json_schema, tool.args_validator, ctx)
    answer = await flow.turn.steps.approve(call.tool_name, arguments_of(call), id, True, signature)
    if isinstance(answer, Refusal):
        return ToolDenied(answer.text)
    flow.approved[ctx.run_step, call.tool_call_id] = answer
    return ToolApproved(override_args=answer)


async def call_tool(
    flow: Flow,
    name: str,
    arguments: Arguments,
    ctx: RunContext[Any],
    tool: Tool,
    write: Callable[[Any], Outcome],
    signature: ToolSignature,
) -> ToolEnd:
    """Its result is a `Refusal`, or an outcome that has been settled."""
    loan, call = Loan(flow, ctx, name), (ctx.run_step, ctx.tool_call_id)
    options = flow.turn.steps.options.get(name, {})
    has_effect = options.get("kind", "tool") == "tool" and not options.get("read_only")

    async def work(runs: Runs, approved: Arguments) -> Any:
        edited = None if approved is arguments else approved
        outcome = await loan.run(lambda own: _guarded(tool(own, edited), has_effect), write, runs)
        value = outcome.pop("value", None)
        return Native(outcome, value, declined="raised" in outcome) if outcome else value

    with UnitBody(flow, work) as body:
        id, asked = flow.next_id(name, *call), call in flow.approved
        end = await flow.turn.steps.tool(
            name, arguments, body, id=id, asked=asked, signature=signature
        )
    edited = flow.approved.pop(call, end.edited)
    if isinstance(result := end.result, Refusal):
        return end
    outcome = result.data | {"value": result.value} if isinstance(result, Native) else {}
    await loan.settle(outcome)
    return ToolEnd(outcome or {"value": result}, edited)


async def _guarded(running: Awaitable[Any], has_effect: bool) -> Any:
    """Some errors that the framework tells the model of leave it open whether the tool acted."""
    try:
        return await running
    except ValidationError as error:
        if has_effect:
            raise
        raise Tell from error
    except ModelRetry as retry:
        if has_effect and (hidden := _hidden_by(retry)):
            raise hidden from None
        raise


def _hidden_by(retry: ModelRetry) -> BaseException | None:
    if isinstance(retry.__context__, TimeoutError) and retry.message.startswith("Timed out after"):
        return TimeoutError(retry.message)
    cause = retry.__cause__
    return cause if cause and _lost_by_mcp(cause) else None


def _lost_by_mcp(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_lost_by_mcp, error.exceptions))
    code = getattr(getattr(error, "error", None), "code", None)
    return type(error).__module__.startswith("mcp.") and code not in _REJECTED


def write_return(result: Any) -> Outcome:
    """Of a `CallToolResult`. Only files and a `ToolReturn` need more than their JSON."""
    try:
        plain = write_result(result)
    except ValueError as error:
        raise InvalidValue(describe_error(error)) from None
    value = plain.pop("result")
    if isinstance(result.result, ToolReturn) or plain["kind"] == "tool_return_with_raw_content":
        return {"value": value.pop("return_value"), "form": plain, "around": value}
    is_json = read_result(plain | {"result": value}) == value
    return {"value": value} | ({} if is_json else {"form": plain})


def read_return(end: ToolEnd) -> Any:
    if isinstance(outcome := end.result, Refusal):
        return outcome.text
    value = outcome["value"]
    if "around" in outcome:
        value = outcome["around"] | {"return_value": value}
    if "form" in outcome:
        value = read_result(outcome["form"] | {"result": value})
    if end.remark is None:
        return value
    returned = value if isinstance(value, ToolReturn) else ToolReturn(value)
    said = [returned.content] if isinstance(returned.content, str) else returned.content or ()
    return replace(returned, content=[*said, end.remark])
