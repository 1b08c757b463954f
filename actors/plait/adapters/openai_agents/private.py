"""Every use of the SDK's private names, and of what its closures hold."""

# ruff: noqa: SLF001

import asyncio
import copy
import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import fields, replace
from functools import partial
from types import CellType, FunctionType
from typing import Any, Final

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ItemHelpers,
    Model,
    ModelBehaviorError,
    ModelResponse,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    Usage,
)
from agents import tool as sdk_tool
from agents import usage as sdk_usage
from agents.models import _response_terminal
from agents.run_internal import prompt_cache_key, turn_preparation
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from openai.types.responses import Response, ResponseCompletedEvent, ResponseUsage

from plait.adapters.signatures import ToolSignature

_HANDLED: Final = sdk_tool._DEFAULT_FAILURE_HANDLED_ATTR
_HAS_CHECKPOINTS: Final = hasattr(Model, "with_turn_decision")  # since 0.30
_BEFORE: Final = "plait_usage_before"

# Closures: `function_tool`, `as_tool` and `handoff` keep their arguments nowhere else.


def held_by(function: Any) -> dict[str, Any]:
    cells = getattr(function, "__closure__", None) or ()
    names = function.__code__.co_freevars if cells else ()
    return {name: cell.cell_contents for name, cell in zip(names, cells, strict=True)}


def rebound(function: Any, **values: Any) -> Any:
    """A copy of a closure that holds other values."""
    held = held_by(function)
    assert values.keys() <= held.keys(), f"the SDK's closure lacks {values.keys() - held.keys()}"
    cells = tuple(map(CellType, (held | values).values()))
    return FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)


def agent_tool_twin(code: Any, agent: Agent[Any], config: RunConfig | None, **options: Any) -> Any:
    """The closure that `as_tool` would have made for another agent and other options."""
    if config is not None:
        options["resolve_run_config"] = lambda _: config
    twin = rebound(inspect.unwrap(code), self=agent, **options)
    return rebound(code, func=twin) if hasattr(code, "__wrapped__") else twin  # before 0.30


def handoff_code(handoff: Handoff[Any, Any]) -> Any:
    """The closure that `handoff()` made. None for a `Handoff` that was made in another way."""
    outer = handoff.on_invoke_handoff
    inner = outer.args[0] if isinstance(outer, partial) and outer.args else None
    return inner if getattr(inner, "__name__", "") == "_invoke_handoff_impl" else None


def handoff_twin(handoff: Handoff[Any, Any], code: Any) -> Handoff[Any, Any]:
    outer: Any = handoff.on_invoke_handoff
    return replace(handoff, on_invoke_handoff=partial(outer.func, code))


# Tools


def code_of(tool: FunctionTool) -> Any:
    """What it runs, beneath the SDK's handling of errors."""
    return getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool)


def made_with(tool: FunctionTool) -> dict[str, Any]:
    """Among these are the arguments of `function_tool` or `as_tool`."""
    code = code_of(tool)
    return {} if code is tool.on_invoke_tool else held_by(inspect.unwrap(code))


def signature_of(tool: FunctionTool) -> ToolSignature:
    model = getattr(made_with(tool).get("schema"), "params_pydantic_model", None)
    return ToolSignature(tool.params_json_schema, model and (lambda given: vars(model(**given))))


def agent_tool_options(tool: FunctionTool) -> dict[str, Any]:
    held = made_with(tool)
    return held | {"run_config": held["resolve_run_config"](None)}


def agent_in(tool: FunctionTool) -> Agent[Any] | None:
    return made_with(tool).get("self") if tool._is_agent_tool else None


def is_from_mcp(tool: FunctionTool) -> bool:
    return tool._mcp_tool_binding is not None


def takes_context(tool: FunctionTool) -> bool:
    return bool(getattr(made_with(tool).get("schema"), "takes_context", True))


def tool_twin(tool: FunctionTool, invoke: Callable[..., Any]) -> FunctionTool:
    twin = object.__new__(FunctionTool)
    vars(twin).update(vars(tool), on_invoke_tool=invoke, _mcp_tool_binding=None)
    return twin


def check_arguments(tool: FunctionTool, text: str, keep_in: ToolContext[Any] | None = None) -> None:
    """Raises as the tool would before it began. `keep_in` saves the tool doing this again."""
    if prepare := made_with(tool).get("_prepare_arguments"):
        prepared = prepare(text, tool.name)
        if keep_in:
            keep_in._function_tool_arguments = prepared
    elif is_from_mcp(tool):
        given = sdk_tool._parse_function_tool_json_input(tool_name=tool.name, input_json=text)
        if missing := set(tool.params_json_schema.get("required", ())) - given.keys():
            raise ModelBehaviorError(f"Missing arguments of {tool.name}: {sorted(missing)}")


async def invoke(tool: FunctionTool, call: ToolContext[Any], text: str) -> Any:
    result = await code_of(tool)(call, text)
    if getattr(call, _HANDLED, False):  # it wraps another tool, whose handler was out of reach
        raise RuntimeError(f"{tool.name} raised an error, which the SDK turned into text.")
    return result


async def needs_approval(tool: FunctionTool, call: ToolContext[Any]) -> bool:
    found = await evaluate_function_tool_approval(
        tool, call, call.tool_arguments, call.tool_call_id
    )
    return found.outcome == "require_approval"


async def explain_failure(tool: FunctionTool, call: ToolContext[Any], error: Exception) -> Any:
    """None if the error is to end the run."""
    if code_of(tool) is tool.on_invoke_tool:
        return None
    return await sdk_tool.maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=call, error=error
    )


def skip_output_schema(call: ToolContext[Any]) -> None:
    setattr(call, _HANDLED, True)


def is_content(result: Any) -> bool:
    """Whether the model gets it as text, images or files, and not as its `str`."""
    return ItemHelpers._convert_tool_output_as_structured(result) is not None


def unconnected_copy(server: Any) -> Any:
    twin = copy.copy(server)
    twin.exit_stack = AsyncExitStack()
    twin._cleanup_lock, twin._request_lock = asyncio.Lock(), asyncio.Lock()
    return twin


# The run's context


def fields_of(agent: Agent[Any]) -> list[Any]:
    return [getattr(agent, field.name) for field in fields(agent)]


def detached(wrapper: RunContextWrapper[Any]) -> RunContextWrapper[Any]:
    """A copy through which nothing of the flow's run is changed."""
    twin = copy.copy(wrapper)
    twin._approvals, twin._tool_invocations, twin.turn_input = {}, {}, list(wrapper.turn_input)
    twin.usage = copy.copy(wrapper.usage)
    twin.usage.request_usage_entries = list(wrapper.usage.request_usage_entries)
    setattr(twin, _BEFORE, (copy.copy(twin.usage), len(twin.usage.request_usage_entries)))
    return twin


def has_decided(detached: RunContextWrapper[Any]) -> bool:
    return bool(detached._approvals)


def added_usage(detached: RunContextWrapper[Any]) -> Usage | None:
    before, entries = getattr(detached, _BEFORE)
    if detached.usage == before:
        return None
    added = sdk_usage._usage_delta(before, detached.usage)
    added.request_usage_entries = detached.usage.request_usage_entries[entries:]
    return added


# Models


def settings_for(
    agent: Agent[Any], config: RunConfig, model: Model, request: dict[str, Any], run: str
) -> ModelSettings:
    """What the runner would have sent, had it seen the real model."""
    has_tools = bool(request["tools"] or request["handoffs"])
    settings = turn_preparation.get_model_settings(
        agent, config, model, prompt=request["prompt"], has_tools=has_tools
    )
    if (choice := request["model_settings"].tool_choice) != settings.tool_choice:
        settings = replace(settings, tool_choice=choice)  # it is reset once a tool has been used
    key = prompt_cache_key.PromptCacheKeyResolver().resolve(
        settings, model=model, conversation_id=None, session=None, group_id=config.group_id or run
    )
    return prompt_cache_key.model_settings_with_prompt_cache_key(settings, key)


def output_of(response: ModelResponse) -> list[Any]:
    return list(response._ordered_output() if _HAS_CHECKPOINTS else response.output)


def make_response(**fields: Any) -> ModelResponse:
    make = ModelResponse._from_provider_output if _HAS_CHECKPOINTS else ModelResponse
    return make(**fields)


def usage_of(error: Exception) -> Usage:
    return getattr(error, "_terminal_usage", None) or Usage()


def from_event(event: Any, items: list[Any]) -> ModelResponse:
    """The response that a stream's last event stands for. `items` are those that it had sent."""
    if event is None:
        raise ModelBehaviorError("The model's stream ended before its response was complete.")
    if event.type.endswith("error"):
        raise _response_terminal.response_error_event_failure_error(event.type, event)
    control, response = getattr(event, "_agents_control", None), event.response
    checkpoint = control and control.checkpoint_reason
    if (control and control.rejected) or not (event.type == "response.completed" or checkpoint):
        raise _response_terminal.response_terminal_failure_error(event.type, response)
    used = response.usage
    return make_response(
        output=response.output or items,
        usage=sdk_usage._response_usage_to_usage(used) if used else Usage(requests=1),
        response_id=None if response.id == "__fake_id__" else response.id,
        request_id=getattr(response, "_request_id", None),
        **{"checkpoint_reason": checkpoint, "end_turn": control.end_turn} if control else {},
    )


def as_event(response: ModelResponse) -> ResponseCompletedEvent:
    usage = ResponseUsage.construct(**vars(response.usage))
    sdk_usage._attach_normalized_usage(usage, response.usage)
    whole = Response.construct(id=response.response_id, status="completed")
    whole.output, whole.usage = output_of(response), usage
    event = ResponseCompletedEvent.construct(type="response.completed", sequence_number=0)
    event.response = whole
    if not _HAS_CHECKPOINTS:
        return event
    return Model.with_turn_decision(
        event, end_turn=response.end_turn, checkpoint_reason=response.checkpoint_reason
    )
