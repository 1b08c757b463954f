"""The Chat Completions API, as OpenAI and compatible servers speak it."""

import json
import secrets
from typing import Final

from plait.agents.base import Progress, Request, Usage
from plait.agents.messages import Message, ToolCall
from plait.agents.providers.failures import cut_off, refused, truncated
from plait.agents.providers.served import (
    Events,
    Json,
    arguments_object,
    assistant,
    parse_arguments,
    raw_blocks,
    result_text,
)
from plait.graph.outcomes import Retry

_FINISHED: Final = ("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence")
_THOUGHTS: Final = ("reasoning_content", "reasoning")


def body(request: Request, source: str) -> Json:
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    for message in request.messages:
        if message["role"] == "user" and messages and messages[-1]["role"] == "user":
            # Many chat templates insist that the user and the assistant take turns.
            messages[-1]["content"] += "\n\n" + message["content"]
        else:
            messages.append(_message(message, source))
    sent: Json = {"messages": messages, "stream_options": {"include_usage": True}}
    if request.tools:
        sent["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if request.output is not None:
        schema = {"name": "output", "schema": request.output}
        sent["response_format"] = {"type": "json_schema", "json_schema": schema}
    return {name: value for name, value in (sent | request.settings).items() if value is not None}


def _message(message: Message, source: str) -> Json:
    sent: Json = {"role": message["role"], "content": result_text(message)}
    if message["role"] == "tool":
        sent["tool_call_id"] = message["tool_call_id"]
    for call in message.get("tool_calls", ()):
        arguments = json.dumps(arguments_object(call), ensure_ascii=False)
        function = {"name": call["name"], "arguments": arguments}
        calls = sent.setdefault("tool_calls", [])
        calls.append({"id": call["id"], "type": "function", "function": function})
    for thoughts in raw_blocks(message, source) or ():
        sent |= thoughts
    return sent


async def read(source: str, events: Events, progress: Progress) -> Message:
    text, refusal, finish = "", "", None
    thoughts: dict[str, str] = {}
    parts: list[Json] = []
    async for event in events:
        if used := event.get("usage"):
            progress.usage = usage(used, "prompt_tokens", "completion_tokens")
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta, finish = choice.get("delta") or {}, choice.get("finish_reason") or finish
            if piece := delta.get("content"):
                text += piece
                progress.text(piece)
            refusal += delta.get("refusal") or ""
            thoughts |= {n: thoughts.get(n, "") + delta[n] for n in _THOUGHTS if delta.get(n)}
            for part in delta.get("tool_calls") or ():
                _add(parts, part)
    if refusal or finish == "content_filter":
        raise refused(refusal or finish)
    if finish in ("length", "model_length"):
        raise truncated()
    if finish not in _FINISHED:
        raise Retry(f"the server broke off the reply: {finish}") if finish else cut_off()
    calls: list[ToolCall] = []
    for part in parts:
        unique = part["id"] and all(call["id"] != part["id"] for call in calls)
        call_id = part["id"] if unique else f"call_{secrets.token_hex(8)}"
        calls.append(
            ToolCall(id=call_id, name=part["name"], arguments=parse_arguments(part["text"]))
        )
    message = assistant(text, calls)
    if thoughts:
        message["raw"] = {"source": source, "blocks": [thoughts]}
    return message


def _add(calls: list[Json], part: Json) -> None:
    """Some servers give every call the same index, or none: then a new id begins a new call."""
    index, call_id, function = part.get("index"), part.get("id"), part.get("function") or {}
    call = next((each for each in reversed(calls) if each["index"] == index), None)
    if call is None or (
        function.get("name") and call["id"] and call_id not in (None, "", call["id"])
    ):
        calls.append(call := {"index": index, "id": "", "name": "", "text": ""})
    call["id"] = call["id"] or call_id
    call["name"] = call["name"] or function.get("name") or ""
    arguments = function.get("arguments")
    call["text"] += json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""


def usage(used: Json, read: str, written: str) -> Usage:
    """Both of OpenAI's APIs count cached tokens as part of the input."""
    details = used.get(f"{read}_details") or {}
    cached = [details.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens")]
    return Usage(max((used.get(read) or 0) - sum(cached), 0), used.get(written) or 0, *cached)
