"""Model requests in the form in which Plait records them."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RequestUsage,
    SystemPromptPart,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters

from plait import InvalidValue
from plait.adapters.adapter import AgentTurn
from plait.adapters.pydantic_ai import private
from plait.agents import Message, Usage
from plait.agents.messages import ToolCall
from plait.agents.meter import Meter
from plait.agents.replies import valid_text
from plait.graph.plain import plain_data


def record(
    turn: AgentTurn,
    model: str,
    messages: Sequence[ModelMessage],
    response: ModelResponse | None,
    *,
    parameters: ModelRequestParameters | None = None,
    settings: Any = None,
    error: str | None = None,
) -> list[str]:
    if response is not None:
        private.fill_response_cost(response)
    used = response.usage if response else RequestUsage()
    offered = parameters or ModelRequestParameters()
    cached = used.cache_read_tokens, used.cache_write_tokens
    return turn.models.record(
        model,
        messages,
        _converted,
        usage=Usage(max(used.input_tokens - sum(cached), 0), used.output_tokens, *cached),
        system=valid_text("\n\n".join(_system(messages, offered))) or None,
        tools=[_spec(tool) for tool in (*offered.function_tools, *offered.output_tools)],
        output=offered.output_object.json_schema if offered.output_object else None,
        settings=_settings(settings or {}),
        cost=None if used.cost is None else float(used.cost),
        error=error,
    )


def meter(
    turn: AgentTurn, model: str, messages: Sequence[ModelMessage], offered: ModelRequestParameters
) -> Meter:
    def sent() -> list[Any]:
        tools = map(_spec, (*offered.function_tools, *offered.output_tools))
        return [*_system(messages, offered), *([*_converted(each)] for each in messages), *tools]

    return turn.models.meter(model, sent)


def record_runs(turn: AgentTurn, runs: list[list[ModelMessage]]) -> list[str]:
    """Those of the agents that a step has run. Messages of other runs were their history."""
    return [
        digest
        for messages in runs
        for place, reply in enumerate(messages)
        if isinstance(reply, ModelResponse) and reply.run_id == messages[-1].run_id
        for digest in record(turn, reply.model_name or "model", messages[:place], reply)
    ]


def arguments_of(call: ToolCallPart) -> dict[str, Any]:
    """What the model wrote. If the log cannot hold that, such as a NaN, it is kept as text."""
    arguments = call.args_as_dict()
    try:
        return plain_data(arguments, "an argument")
    except InvalidValue:
        return {"arguments": ascii(arguments)}


def _system(messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> Iterator[str]:
    for part in messages[0].parts if messages else ():
        if isinstance(part, SystemPromptPart):
            yield part.content
    if parameters.instruction_parts:
        yield from (part.content for part in parameters.instruction_parts)
    elif messages and isinstance(last := messages[-1], ModelRequest) and last.instructions:
        yield last.instructions


def _spec(tool: ToolDefinition) -> dict[str, Any]:
    described = {"description": tool.description or "", "parameters": tool.parameters_json_schema}
    return {"name": tool.name, **described}


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """Nested ones, such as headers, may hold a key."""
    return {name: value for name, value in given.items() if type(value) in (str, int, float, bool)}


def _converted(message: ModelMessage) -> Iterator[Message]:
    if isinstance(message, ModelResponse):
        reply: Message = {"role": "assistant", "content": message.text or ""}
        if calls := message.tool_calls:
            reply["tool_calls"] = [
                ToolCall(id=each.tool_call_id, name=each.tool_name, arguments=arguments_of(each))
                for each in calls
            ]
        yield reply
        return
    for part in message.parts:
        if isinstance(part, ToolReturnPart):
            said = part.model_response_str(wrap_if_error=False)
            result: Message = {"role": "tool", "tool_call_id": part.tool_call_id, "content": said}
            if part.outcome != "success":
                result["is_error"] = True
            yield result
        elif isinstance(part, UserPromptPart):
            items = [part.content] if isinstance(part.content, str) else part.content
            yield {"role": "user", "content": "\n".join(map(_text, items))}
        elif not isinstance(part, SystemPromptPart) and (said := getattr(part, "content", "")):
            yield {"role": "user", "content": str(said)}


def _text(item: Any) -> str:
    text = getattr(item, "content", item)
    return text if isinstance(text, str) else f"[{type(item).__name__}]"
