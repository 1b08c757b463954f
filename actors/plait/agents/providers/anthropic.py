"""Claude, through Anthropic's Messages API."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

from plait.agents.attachments import is_text, type_of
from plait.agents.base import Progress, Request, Usage
from plait.agents.messages import Message, ToolCall, user
from plait.agents.providers.failures import (
    STALE_THINKING,
    TOO_LONG,
    cut_off,
    no_calls,
    refused,
    rejection,
    truncated,
)
from plait.agents.providers.files import IMAGES, PDF, Encoded, encoded_files
from plait.agents.providers.schemas import in_words, is_closed
from plait.agents.providers.served import ServedModel, exchange
from plait.agents.providers.wire import (
    CONTINUE,
    Events,
    Json,
    arguments_object,
    assistant,
    parse_arguments,
    raw_blocks,
    safe_name,
)
from plait.agents.trimming import without_thinking
from plait.extras import require
from plait.graph.outcomes import Fail, Retry
from plait.protocol.files import File

_MAX_TOKENS: Final = 8192  # the API has no default
_MAX_REQUESTS: Final = 20  # for one reply
_PAUSED: Final = ("pause_turn", "compaction")
# Ends the source of a reply that was made without the thinking before it, and is bound to that.
_AFRESH: Final = " afresh"
_COUNTS: Final = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}


class AnthropicModel(ServedModel):
    """A model that speaks Anthropic's API. Further keywords become fields of the request.

    `ANTHROPIC_API_KEY` is sent only to Anthropic, and never to another `base_url`.
    """

    _sdk = "anthropic"
    _home = "https://api.anthropic.com"

    def __init__(self, name: str, *, max_tokens: int | None = None, **options: Any) -> None:
        limit = _MAX_TOKENS if max_tokens is None else max_tokens
        super().__init__(name, max_tokens=limit, **options)

    def takes_file(self, file: File) -> bool:
        return is_text(file) or type_of(file) in {*IMAGES, PDF}

    def _connect(self, sdk: Any, **options: Any) -> Any:
        return sdk.AsyncAnthropic(**options)

    async def _converse(self, client: Any, request: Request, progress: Progress) -> Message:
        source, reply = f"anthropic:{self.name}", _Reply()
        history, afresh, nudged = _since_afresh(request.messages, source), False, False
        for _ in range(_MAX_REQUESTS):
            so_far = [reply.message(source)] if reply.blocks else []
            sent = body(replace(request, messages=[*history, *so_far]), source)
            try:
                read = partial(_read, reply, progress=progress)
                reason = await exchange(client.messages.create, request.model, sent, read)
            except Exception as error:
                # The system prompt, the tools or the history have changed since it thought.
                if afresh or not re.search(STALE_THINKING, rejection(error), re.I):
                    raise
                history, afresh = [without_thinking(each) for each in history], True
                continue
            if reason in _PAUSED:
                continue
            message = reply.message(source + _AFRESH * afresh, typed=request.output is not None)
            if reason == "tool_use" and not reply.calls:
                raise no_calls()
            silent = not reply.calls and not message["content"].strip()
            if nudged or not silent or all(each["role"] != "tool" for each in history):
                return message
            # After results Claude may have nothing to add, and the same request would get the same.
            history, reply, nudged = [*history, user(CONTINUE)], _Reply(), True
        raise Fail(f"the reply was still paused after {_MAX_REQUESTS} requests. Ask for less.")


@dataclass
class _Reply:
    """It may take several requests."""

    blocks: list[Json] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)

    def message(self, source: str, *, typed: bool = False) -> Message:
        text = ""
        for block in self.blocks:
            if block["type"] == "text":
                text += block["text"]
            elif typed and block["type"].endswith("_tool_result"):
                text = ""  # what it said before a server's tool is not the answer
        message = assistant(text, self.calls)
        message["raw"] = {"source": source, "blocks": list(filter(_is_said, self.blocks))}
        return message


def _is_said(block: Json) -> bool:
    """The API sometimes gives a blank text block, and refuses to take one back."""
    return block["type"] != "text" or bool(block["text"].strip())


def _since_afresh(messages: list[Message], source: str) -> list[Message]:
    last = max((i for i, m in enumerate(messages) if raw_blocks(m, source + _AFRESH)), default=0)
    return [*map(without_thinking, messages[:last]), *messages[last:]]


def body(request: Request, source: str) -> Json:
    turns: list[Json] = []
    for message in request.messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if blocks := _blocks(message, source, [*map(_file, encoded_files(message, request))]):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    _make_ids_unique(turns)
    sent: Json = {**request.settings, "messages": turns}
    if request.system:
        sent["system"] = request.system
    if request.tools:
        sent["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in request.tools
        ]
    if request.output is not None:
        if schema := _grammar(request.output):
            shape = {"type": "json_schema", "schema": schema}
            sent["output_config"] = {**sent.get("output_config", {}), "format": shape}
        else:
            sent["system"] = in_words(request.system, request.output)
    return sent


def _grammar(output: Json) -> Json | None:
    """None if Claude cannot be held to this schema without losing values that it allows."""
    try:
        transform = require("anthropic", "anthropic").transform_schema
        return transform(output) if is_closed(output) else None
    except (ValueError, AssertionError):
        return None


def _make_ids_unique(turns: list[Json]) -> None:
    """Some servers number their calls from 0 in each turn."""
    latest: dict[str, str] = {}
    for number, turn in enumerate(turns):
        for block in turn["content"]:
            if block["type"] == "tool_use":
                given = block["id"]
                block["id"] = latest[given] = f"{given}_{number}" if given in latest else given
                block["name"] = safe_name(block["name"])
            elif block["type"] == "tool_result":
                block["tool_use_id"] = latest.get(block["tool_use_id"], block["tool_use_id"])


def _file(file: Encoded) -> Json:
    source = {"type": "base64", "media_type": file.type, "data": file.data}
    return {"type": "document" if file.type == PDF else "image", "source": source}


def _blocks(message: Message, source: str, files: list[Json]) -> list[Json]:
    if raw := raw_blocks(message, source) or raw_blocks(message, source + _AFRESH):
        return [dict(block) for block in raw if _is_said(block)]
    text = message["content"]
    said: list[Json] = [*files, {"type": "text", "text": text}] if text.strip() else files
    if message["role"] == "tool":
        block = {"type": "tool_result", "tool_use_id": _id(message["tool_call_id"])}
        content = said if files else text
        failed = {"is_error": True, "content": content or "It failed."}
        return [block | (failed if message.get("is_error") else {"content": content})]
    return said + [
        {"type": "tool_use", "id": _id(c["id"]), "name": c["name"], "input": arguments_object(c)}
        for c in message.get("tool_calls", ())
    ]


def _id(call_id: str) -> str:
    """Another provider's ids may have characters that this one refuses."""
    return re.sub(r"[^\w-]", "_", call_id, flags=re.ASCII)


async def _read(reply: _Reply, events: Events, progress: Progress) -> str:
    """Adds to `reply`, and returns why it stopped."""
    before, counts = progress.usage, dict[str, Any]()
    blocks: dict[int, Json] = {}
    inputs: dict[int, str] = {}
    stop: Json = {}
    ended = False
    async for event in events:
        if used := event.get("message", event).get("usage"):
            counts |= {name: count for name, count in used.items() if count is not None}
            progress.usage = _usage(before, counts)
        match event["type"], event.get("delta", {}):
            case "content_block_start", _:
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta", {"partial_json": piece}:
                inputs[event["index"]] = inputs.get(event["index"], "") + piece
            case "content_block_delta", {"citation": citation}:
                block = blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or ()), citation]
            case "content_block_delta", {"type": "compaction_delta"}:
                blocks[event["index"]] |= event["delta"] | {"type": "compaction"}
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
    for index, block in blocks.items():
        if "input" in block:  # a call of ours, or of a tool that the server runs
            arguments = parse_arguments(inputs[index]) if inputs.get(index) else block["input"]
            call = ToolCall(id=block["id"], name=block["name"], arguments=arguments)
            block["input"] = arguments_object(call)
            if block["type"] == "tool_use":
                reply.calls.append(call)
        reply.blocks.append(block)
    return "tool_use" if reply.calls else str(stop["stop_reason"])


def _usage(before: Usage, counts: Json) -> Usage:
    """The tokens of a compaction are not among the others."""
    parts = [counts, *(i for i in counts.get("iterations", ()) if i.get("type") == "compaction")]
    return Usage(
        **{
            ours: getattr(before, ours) + sum(part.get(theirs) or 0 for part in parts)
            for theirs, ours in _COUNTS.items()
        }
    )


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
        case reason if reason not in ("end_turn", "tool_use", "stop_sequence", *_PAUSED):
            raise Retry(f"the reply stopped unfinished: {reason}")
