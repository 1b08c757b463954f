"""A function tool's twin, which makes each call a step beneath the SDK's handling of errors."""

import json
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Final

from agents import (
    FunctionTool,
    ModelBehaviorError,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolTimeoutError,
)
from agents.tool import default_tool_timeout_error_message
from agents.tool_context import ToolContext

from plait import CallFailed, Fail, InvalidGraph, InvalidValue
from plait.adapters.openai_agents import private
from plait.adapters.openai_agents.callbacks import Callbacks, resolved, step
from plait.adapters.openai_agents.results import pack, unpack
from plait.adapters.openai_agents.scope import current
from plait.adapters.openai_agents.visits import Visit
from plait.adapters.steps import Arguments, Native, Refusal, ToolEnd
from plait.adapters.values import encode
from plait.graph.plain import plain_data

# On a call's context, from its approval to its step:
_EDITED: Final = "plait_edited"
_INVALID: Final = "plait_invalid"

Invoke = Callable[[ToolContext[Any], str], Coroutine[Any, Any, Any]]


class InvalidArguments(Fail, ModelBehaviorError):
    """The tool never began."""


class Unfinished(Exception):
    """An agent that is a tool was cut short. The run fails, so that a retry can take it up."""


class DurableTool:
    """`delegate` runs an agent that is a tool. It runs in the flow, and makes its own steps."""

    def __init__(self, tool: FunctionTool, callbacks: Callbacks, delegate: Invoke | None) -> None:
        self._tool, self._delegate, self._name = tool, delegate, tool.qualified_name
        self._signature = private.signature_of(tool)
        self._policy = callable(tool.needs_approval) and callbacks.name(
            tool.needs_approval, "needs_approval"
        )
        twin = self.twin = private.tool_twin(tool, self._invoke)
        twin.is_enabled = callbacks.setting(tool.is_enabled, "is_enabled")
        # The SDK asks for approval just before these, so a person's edits are checked too.
        twin.tool_input_guardrails = [
            ToolInputGuardrail(self._approve, "approval"),
            *callbacks.tool_guardrails(tool.tool_input_guardrails),
        ]
        twin.tool_output_guardrails = callbacks.tool_guardrails(tool.tool_output_guardrails)
        twin.needs_approval, twin.timeout_seconds = False, None  # they are the step's

    async def _approve(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        scope, call = current(), data.context
        if self._is_checked_early(call.tool_arguments):
            try:
                private.check_arguments(self._tool, call.tool_arguments)
            except Exception as error:
                setattr(call, _INVALID, error)
                return ToolGuardrailFunctionOutput.allow()
        wanted = self._tool.needs_approval
        if self._policy:
            wanted = await step(self._policy, lambda c: private.needs_approval(self._tool, c), call)
        id = scope.next_id("approval", self._name, call.tool_call_id)
        arguments = arguments_of(call.tool_arguments)
        edited = await scope.turn.steps.approve(
            self._name, arguments, id, bool(wanted), self._signature
        )
        if isinstance(edited, Refusal):
            return ToolGuardrailFunctionOutput.reject_content(edited.text)
        if edited is not None:
            call.tool_arguments = json.dumps(edited)
            setattr(call, _EDITED, edited)
        return ToolGuardrailFunctionOutput.allow()

    def _is_checked_early(self, text: str) -> bool:
        """A call that is plainly invalid, or that an approval would read, gets the SDK's own reply.

        Otherwise they are checked only in the step, since a validator may read the clock.
        """
        options = current().turn.steps.options.get(self._name, {})
        if options.get("approval", True) not in (True, False):
            return True
        required = self._tool.params_json_schema.get("required", ())
        return not (_is_object(text or "{}") and arguments_of(text).keys() >= set(required))

    async def _invoke(self, call: ToolContext[Any], _: str) -> Any:
        try:
            if invalid := getattr(call, _INVALID, None):
                raise invalid
            result = await current().act((self._delegate or self._call)(call, call.tool_arguments))
        except Exception as error:
            if (result := await self._explain(call, error)) is None:
                raise
        if remark := ToolEnd(None, getattr(call, _EDITED, None)).remark:
            return _with_remark(call, result, remark)
        return result

    async def _call(self, call: ToolContext[Any], text: str) -> Any:
        scope, tool, arguments = current(), self._tool, arguments_of(text)
        visit = Visit(self._name, call, sees_context=private.takes_context(tool))

        async def code(own: ToolContext[Any]) -> Any:
            try:
                private.check_arguments(tool, text, keep_in=own)
            except Exception as error:
                raise InvalidArguments(str(error)) from error
            return await private.invoke(tool, own, text)

        async def body(_: Arguments) -> Any:
            result, left = await visit.run(code)
            guarded = {"guarded": True} if tool.tool_output_guardrails else {}  # a chat hides it
            return as_logged(result, left | guarded)

        id = scope.next_id("tool", self._name, call.tool_call_id)
        limit: dict[str, Any] = {"timeout": tool.timeout_seconds} if tool.timeout_seconds else {}
        async with visit.in_turn():
            end = await scope.turn.steps.tool(
                self._name, arguments, body, id=id, asked=True, signature=self._signature, **limit
            )
            if not scope.turn.steps.options.get(self._name, {}).get("read_only"):
                scope.acted.add(scope.path)
            if not isinstance(end.result, Native):
                if isinstance(end.result, str) and not _is_object(end.result):
                    private.skip_output_schema(call)
                return end.result
            visit.apply(end.result.data)
        return unpack(end.result.data.get("result", {"value": end.result.value}))

    async def _explain(self, call: ToolContext[Any], error: Exception) -> Any:
        """What the SDK tells the model of a call that has failed for certain, if anything."""
        tool = self._tool
        if is_misuse(error):
            return None
        if not (isinstance(error, CallFailed) and error.timed_out and tool.timeout_seconds):
            return await private.explain_failure(tool, call, error)
        timeout = ToolTimeoutError(tool.name, tool.timeout_seconds)
        if tool.timeout_behavior == "raise_exception":
            raise timeout from error
        if tool.timeout_error_function:
            return await resolved(tool.timeout_error_function(call, timeout))
        private.skip_output_schema(call)
        return default_tool_timeout_error_message(
            tool_name=tool.name, timeout_seconds=tool.timeout_seconds
        )


def arguments_of(text: str | None) -> Arguments:
    """What the model wrote. If that is no JSON object that can be logged, it is kept as text."""
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text or "{}"), dict):
            return plain_data(arguments, "an argument")
    return {"arguments": encode(text)}


def as_logged(result: Any, left: dict[str, Any]) -> Any:
    packed = pack(result)
    value = packed["value"]
    if "text" in packed:  # JSON alone would not give it back
        with suppress(InvalidValue):
            value = plain_data({"result": result}, "a result")["result"]
        return Native({**left, "result": packed}, value)
    return Native(left, value) if left else value


def is_misuse(error: BaseException | None) -> bool:
    """Plait's refusal of the program, which the SDK must not turn into text for the model."""
    while error is not None and not isinstance(error.__cause__, CallFailed):
        if isinstance(error, InvalidGraph | InvalidValue | Unfinished):
            return True
        error = error.__cause__
    return False


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _with_remark(call: ToolContext[Any], result: Any, remark: str) -> Any:
    if private.is_content(result):
        parts = result if isinstance(result, list | tuple) else [result]
        return [*parts, {"type": "text", "text": remark}]
    private.skip_output_schema(call)
    return f"{result}\n\n{remark}"
