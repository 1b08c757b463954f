"""Claude, through Anthropic's Messages API."""

import re
from functools import partial
from typing import Any, Final

from plait.agents.base import Progress, Request
from plait.agents.messages import Message, ToolCall
from plait.agents.providers.failures import TOO_LONG, cut_off, refused, truncated
from plait.agents.providers.served import (
    Events,
    Json,
    Reader,
    ServedModel,
    arguments_object,
    assistant,
    parse_arguments,
    raw_blocks,
)
from plait.extras import require
from plait.graph.outcomes import Fail, Retry

_MAX_TOKENS: Final = 8192  # the API has no default
_COUNTS: Final = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}


class AnthropicModel(ServedModel):
    """Other keywords are fields of the request. Only Anthropic is sent ANTHROPIC_API_KEY."""

    _sdk = "anthropic"
    _home = "https://api.anthropic.com"

    def __init__(self, name: str, *, max_tokens: int | None = None, **options: Any) -> None:
        limit = _MAX_TOKENS if max_tokens is None else max_tokens
        super().__init__(name, max_tokens=limit, **options)

    def _connect(self, sdk: Any, **options: Any) -> Any:
        return sdk.AsyncAnthropic(**options)

    def _exchange(self, client: Any, request: Request) -> tuple[Any, Json, Reader]:
        source = f"anthropic:{self.name}"
        return client.messages.create, _body(request, source), partial(_read, source)


def _body(request: Request, source: str) -> Json:
    turns: list[Json] = []
    for message in request.messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if blocks := _blocks(message, source):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    for turn in turns:  # results must come before whatever else the user says
        turn["content"].sort(key=lambda block: block["type"] != "tool_result")
    sent: Json = {**request.settings, "messages": turns}
    if request.system:
        sent["system"] = request.system
    if request.tools:
        sent["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in request.tools
        ]
    if request.output is not None:
        try:
            schema = require("anthropic", "anthropic").transform_schema(request.output)
        except (ValueError, AssertionError) as error:
            raise Fail(f"Claude cannot give this output type; simplify it: {error}") from None
        shape = {"type": "json_schema", "schema": schema}
        sent["output_config"] = {**sent.get("output_config", {}), "format": shape}
    return sent


def _blocks(message: Message, source: str) -> list[Json]:
    if raw := raw_blocks(message, source):
        return raw
    text = message["content"]
    if message["role"] == "tool":
        block = {"type": "tool_result", "tool_use_id": _id(message["tool_call_id"])}
        failed = {"is_error": True, "content": text or "It failed."}
        return [block | (failed if message.get("is_error") else {"content": text})]
    said: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    return said + [
        {"type": "tool_use", "id": _id(c["id"]), "name": c["name"], "input": arguments_object(c)}
        for c in message.get("tool_calls", ())
    ]


def _id(call_id: str) -> str:
    """Another provider's ids may have characters that this one refuses."""
    return re.sub(r"[^\w-]", "_", call_id, flags=re.ASCII)


async def _read(source: str, events: Events, progress: Progress) -> Message:
    blocks: dict[int, Json] = {}
    inputs: dict[int, str] = {}
    stop: Json = {}
    ended = False
    async for event in events:
        for name, count in (event.get("message", event).get("usage") or {}).items():
            if name in _COUNTS and count is not None:
                setattr(progress.usage, _COUNTS[name], count)
        match event["type"], event.get("delta", {}):
            case "content_block_start", _:
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta", {"partial_json": piece}:
                inputs[event["index"]] = inputs.get(event["index"], "") + piece
            case "content_block_delta", {"citation": citation}:
                block = blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or ()), citation]
            case "content_block_delta", delta:
                block = blocks[event["index"]]
                for name in delta.keys() & {"text", "thinking", "signature"}:
                    block[name] = (block.get(name) or "") + delta[name]
                if delta.get("text"):
                    progress.text(delta["text"])
            case "message_delta", delta:
                stop = delta
            case "message_stop", _:
                ended = True
    _check(stop, ended)
    calls: list[ToolCall] = []
    for index, block in blocks.items():
        if block["type"] == "tool_use":
            arguments = parse_arguments(inputs[index]) if index in inputs else block["input"]
            calls.append(ToolCall(id=block["id"], name=block["name"], arguments=arguments))
            block["input"] = arguments_object(calls[-1])
    texts = [block["text"] for block in blocks.values() if block["type"] == "text"]
    message = assistant("".join(texts), calls)
    # The API sometimes gives an empty text block, and refuses to take one back.
    kept = [block for block in blocks.values() if block["type"] != "text" or block["text"]]
    message["raw"] = {"source": source, "blocks": kept}
    return message


def _check(stop: Json, ended: bool) -> None:
    match stop.get("stop_reason"):
        case "max_tokens":
            raise truncated()
        case "model_context_window_exceeded":
            raise Fail(f"the reply was cut short by the model's context window. {TOO_LONG}")
        case "refusal":
            raise refused((stop.get("stop_details") or {}).get("explanation"))
        case reason if reason is None or not ended:
            raise cut_off()
        case reason if reason not in ("end_turn", "tool_use", "stop_sequence"):
            raise Retry(f"the reply stopped unfinished: {reason}")
