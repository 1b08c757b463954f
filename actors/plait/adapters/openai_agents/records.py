"""A model's request and response, as the log holds them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from agents import FunctionTool, ModelResponse
from agents import Usage as NativeUsage
from agents.usage import deserialize_usage, serialize_usage
from openai.types.responses import Response

from plait.adapters.model_record import ModelRecord
from plait.adapters.openai_agents import private
from plait.adapters.values import decode, encode
from plait.agents import Message, Usage
from plait.agents.meter import Meter

_FIELDS: Final = ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")
# The rest, such as `extra_headers`, may hold a secret.
_SETTINGS: Final = ("temperature", "top_p", "max_tokens", "tool_choice", "parallel_tool_calls")


def dump_response(response: ModelResponse) -> Any:
    output = [
        item.model_dump(exclude_unset=True, by_alias=True, warnings=False) | {"type": item.type}
        for item in private.output_of(response)
    ]
    rest = {name: value for name in _FIELDS if (value := getattr(response, name, None)) is not None}
    return encode({"output": output, "usage": serialize_usage(response.usage), **rest})


def load_response(logged: Any) -> ModelResponse:
    fields = {"response_id": None} | decode(logged)
    # As the client reads a reply: without validation, since providers bend the schema.
    fields["output"] = Response.construct(output=fields["output"]).output
    return private.make_response(**fields | {"usage": deserialize_usage(fields["usage"])})


def meter(models: ModelRecord, name: str, request: dict[str, Any]) -> Meter:
    def sent() -> list[Any]:
        given = request["input"]
        said = given if isinstance(given, str) else [[*_messages(item)] for item in given]
        return [request["system_instructions"], said, *map(_described, request["tools"])]

    return models.meter(name, sent)


def record(
    models: ModelRecord,
    name: str,
    request: dict[str, Any],
    usage: NativeUsage,
    error: Exception | None = None,
) -> list[str]:
    given, schema, details = request["input"], request["output_schema"], usage.input_tokens_details
    read, written = details.cached_tokens or 0, getattr(details, "cache_write_tokens", 0) or 0
    settings = {each: getattr(request["model_settings"], each) for each in _SETTINGS}
    tools = [_described(tool) for tool in request["tools"]] + [
        {
            "name": to.tool_name,
            "description": to.tool_description,
            "parameters": to.input_json_schema,
        }
        for to in request["handoffs"]
    ]
    return models.record(
        name,
        [{"role": "user", "content": given}] if isinstance(given, str) else given,
        _messages,
        usage=Usage(
            max(usage.input_tokens - read - written, 0), usage.output_tokens, read, written
        ),
        system=request["system_instructions"],
        tools=tools,
        output=schema.json_schema() if schema and not schema.is_plain_text() else None,
        settings={key: value for key, value in settings.items() if value is not None},
        error=type(error).__name__ if error else None,
    )


def name_of(chosen: Any, model: Any) -> str:
    names = (chosen, getattr(model, "model", None), type(model).__name__)
    return next(name for name in names if isinstance(name, str))


def _described(tool: Any) -> dict[str, Any]:
    if not isinstance(tool, FunctionTool):
        return {"name": tool.name, "description": "", "parameters": {}}
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.params_json_schema,
    }


def _messages(item: dict[str, Any]) -> Iterator[Message]:
    kind, id = item.get("type", "message"), item.get("call_id", "")
    if kind == "function_call":
        arguments = item["arguments"]
        with suppress(ValueError, RecursionError):
            parsed = json.loads(arguments)
            json.dumps(parsed, allow_nan=False)  # which the log could not hold
            arguments = parsed if isinstance(parsed, dict) else arguments
        call: Any = {"id": id, "name": item["name"], "arguments": arguments}
        yield {"role": "assistant", "content": "", "tool_calls": [call]}
    elif kind == "function_call_output":
        yield {"role": "tool", "tool_call_id": id, "content": _text(item["output"])}
    elif kind == "message":
        text = _text(item.get("content"))
        yield {"role": "assistant" if item.get("role") == "assistant" else "user", "content": text}
    else:
        yield {"role": "assistant", "content": f"[{kind}]"}


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return str(content or "")
    return "".join(p.get("text") or p.get("refusal") or f"[{p.get('type')}]" for p in content)
