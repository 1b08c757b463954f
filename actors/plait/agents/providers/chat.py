"""The Chat Completions API, as OpenAI and compatible servers speak it."""

import json
import re
import secrets
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

from plait.agents.base import Progress, Request, Usage
from plait.agents.messages import Message, ToolCall
from plait.agents.providers.failures import cut_off, no_calls, refused, truncated
from plait.agents.providers.files import AUDIO, IMAGES, PDF, Encoded, encoded_files
from plait.agents.providers.wire import (
    Events,
    Json,
    arguments_object,
    assistant,
    parse_arguments,
    raw_blocks,
    result_text,
    safe_name,
)
from plait.graph.outcomes import Retry

_FINISHED: Final = ("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence")
# What servers add to a reply and need back. Other fields, such as token ids, describe one chunk.
_ADDED: Final = re.compile(r"reasoning|thinking|thought|signature|encrypted|^extra_|^provider_spec")
_CALL: Final = ("index", "id", "type", "function")
FILE_TYPES: Final = frozenset({*IMAGES, PDF, *AUDIO})


def body(request: Request, source: str) -> Json:
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    for role, group in groupby(request.messages, itemgetter("role")):
        own = list(group)
        files = [_file(each) for message in own for each in encoded_files(message, request)]
        if role == "user":
            _say(messages, "\n\n".join(each["content"] for each in own), files)
        else:
            messages += [_message(each, source) for each in own]
            if files:  # a tool's message holds only text
                _say(messages, "These are the files in the results above.", files)
    sent: Json = {"messages": messages, "stream_options": {"include_usage": True}}
    if request.tools:
        sent["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if request.output is not None:
        schema = {"name": "output", "schema": request.output}
        sent["response_format"] = {"type": "json_schema", "json_schema": schema}
    return {name: value for name, value in (sent | request.settings).items() if value is not None}


def _say(messages: list[Json], text: str, files: list[Json]) -> None:
    """As one message, since many chat templates insist that the user and assistant take turns."""
    parts = [*files, {"type": "text", "text": text}]
    if messages and messages[-1]["role"] == "user":  # the files of the results before
        messages[-1]["content"] += parts
    else:
        messages.append({"role": "user", "content": parts if files else text})


def _file(file: Encoded) -> Json:
    if file.type in IMAGES:
        return {"type": "image_url", "image_url": {"url": file.url}}
    if file.type in AUDIO:
        audio = {"data": file.data, "format": AUDIO[file.type]}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "file", "file": {"filename": file.name, "file_data": file.url}}


def _message(message: Message, source: str) -> Json:
    sent: Json = {"role": message["role"], "content": result_text(message)}
    if message["role"] == "tool":
        sent["tool_call_id"] = message["tool_call_id"]
    for call in message.get("tool_calls", ()):
        arguments = json.dumps(arguments_object(call), ensure_ascii=False)
        function = {"name": safe_name(call["name"]), "arguments": arguments}
        calls = sent.setdefault("tool_calls", [])
        calls.append({"id": call["id"], "type": "function", "function": function})
    for added in raw_blocks(message, source) or ():
        sent |= {name: value for name, value in added.items() if name != "tool_calls"}
        for own, more in zip(sent.get("tool_calls", ()), added.get("tool_calls", ()), strict=False):
            own.update(more)
    return sent


async def read(source: str, events: Events, progress: Progress) -> Message:
    text, refusal, finish = "", "", None
    added: Json = {}
    thinking: list[Json] = []
    parts: list[Json] = []
    async for event in events:
        if used := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            progress.usage = usage(used, "prompt_tokens", "completion_tokens")
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta, finish = choice.get("delta") or {}, choice.get("finish_reason") or finish
            if piece := _text(delta.get("content"), thinking):
                text += piece
                progress.text(piece)
            refusal += delta.get("refusal") or ""
            for name in filter(_ADDED.search, delta):
                if delta[name] is not None:
                    added[name] = _joined(added.get(name), delta[name])
            for part in delta.get("tool_calls") or ():
                _add(parts, part)
    if refusal or finish == "content_filter":
        raise refused(refusal or finish)
    if finish in ("length", "model_length"):
        raise truncated()
    if finish not in _FINISHED:
        raise Retry(f"the server broke off the reply: {finish}") if finish else cut_off()
    if finish in ("tool_calls", "function_call") and not parts:
        raise no_calls()
    calls: list[ToolCall] = []
    for part in parts:
        unique = part["id"] and all(call["id"] != part["id"] for call in calls)
        call_id = part["id"] if unique else f"call_{secrets.token_hex(8)}"
        calls.append(
            ToolCall(id=call_id, name=part["name"], arguments=parse_arguments(part["text"]))
        )
    message = assistant(text, calls)
    if any(part["added"] for part in parts):
        added["tool_calls"] = [part["added"] for part in parts]
    if thinking:
        said = [{"type": "text", "text": text}] if text else []
        added["content"] = [{"type": "thinking", "thinking": thinking}, *said]
    if added:
        message["raw"] = {"source": source, "blocks": [added]}
    return message


def _text(content: str | list[Json] | None, thinking: list[Json]) -> str:
    """Mistral streams a list of parts, some of which are thoughts."""
    if not isinstance(content, list):
        return content or ""
    for part in content:
        if isinstance(thought := part.get("thinking"), list):
            thinking[:] = _joined(thinking, thought)
    return "".join(part.get("text") or "" for part in content if part.get("type") == "text")


def _joined(held: Any, piece: Any) -> Any:
    """A field so far, with its next piece. In a list, an item's text may come in pieces too."""
    if isinstance(piece, str):
        return held + piece if isinstance(held, str) else piece
    if isinstance(piece, dict):
        return held | piece if isinstance(held, dict) else piece
    if not isinstance(piece, list):
        return piece
    items = held if isinstance(held, list) else []
    for item in piece:
        if items and _continues(last := items[-1], item):
            for name, value in item.items():
                streamed = name in ("text", "summary", "thinking") and value
                last[name] = (
                    _joined(last.get(name), value) if streamed else value or last.get(name, value)
                )
        else:
            items.append(item)
    return items


def _continues(last: Any, item: Any) -> bool:
    if not (isinstance(last, dict) and isinstance(item, dict)) or "data" in item:
        return False
    same = all(last.get(name) == item.get(name) for name in ("type", "index"))
    return same and not last.get("signature")


def _begins_another(call: Json, part: Json) -> bool:
    """Some servers give every call the same index, or none, and some give no id either."""
    function = part.get("function") or {}
    if not (function.get("name") and call["name"]):
        return False
    if call["id"] and part.get("id"):
        return bool(call["id"] != part["id"])
    if function["name"] != call["name"]:
        return True
    if not function.get("arguments"):
        return part.get("index") is None and isinstance(parse_arguments(call["text"]), dict)
    return bool(call["text"].strip()) and isinstance(parse_arguments(call["text"]), dict)


def _reuses_id(call: Json, function: Json) -> bool:
    """A whole call under the id of another that is whole. The same one again is no new call."""
    if not (function.get("name") and isinstance(text := function.get("arguments"), str)):
        return False
    held, new = parse_arguments(call["text"]), parse_arguments(text)
    return all(each and isinstance(each, dict) for each in (held, new)) and held != new


def _add(calls: list[Json], part: Json) -> None:
    index, call_id, function = part.get("index"), part.get("id"), part.get("function") or {}
    alike = [each for each in reversed(calls) if each["index"] == index]
    call = next((each for each in alike if call_id and each["id"] == call_id), None)
    if call is not None and _reuses_id(call, function):
        call = None
    elif call is None and alike and not _begins_another(alike[0], part):
        call = alike[0]
    if call is None:
        calls.append(call := {"index": index, "id": "", "name": "", "text": "", "added": {}})
    call["added"] |= {name: value for name, value in part.items() if value and name not in _CALL}
    call["id"] = call["id"] or call_id
    call["name"] = call["name"] or function.get("name") or ""
    arguments = function.get("arguments")
    call["text"] += json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""


def usage(used: Json, read: str, written: str) -> Usage:
    """Both of OpenAI's APIs count cached tokens as part of the input."""
    details = used.get(f"{read}_details") or {}
    cached = [details.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens")]
    cached[0] = cached[0] or used.get("prompt_cache_hit_tokens") or 0
    prompt, output = used.get(read) or 0, used.get(written) or 0
    # xAI and Gemini leave reasoning out of the output, but not out of the total.
    reasoning = (used.get(f"{written}_details") or {}).get("reasoning_tokens") or 0
    output += reasoning if reasoning > output else 0
    output = max(output, (used.get("total_tokens") or 0) - prompt)
    return Usage(max(prompt - sum(cached), 0), output, *cached)
