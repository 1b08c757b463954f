"""OpenAI's Responses API, without state: the log holds the conversation, and OpenAI does not."""

import asyncio
import json
from contextlib import suppress
from typing import Final

from plait.agents.base import Progress, Request
from plait.agents.messages import Message, ToolCall
from plait.agents.providers.chat import usage
from plait.agents.providers.failures import Reported, cut_off, refused, truncated
from plait.agents.providers.files import IMAGES, OFFICE, PDF, Encoded, encoded_files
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

FILE_TYPES: Final = frozenset({*IMAGES, PDF, *OFFICE})


def body(request: Request, source: str) -> Json:
    sent: Json = {"store": False, **request.settings}
    sent["include"] = sorted({*sent.get("include", ()), "reasoning.encrypted_content"})
    sent["input"] = [item for each in request.messages for item in _items(each, source, request)]
    if "max_tokens" in sent:
        sent["max_output_tokens"] = sent.pop("max_tokens")
    if request.system:
        sent["instructions"] = request.system
    # Strict mode refuses many schemas, such as any with a default. Plait checks what comes back.
    if request.tools:
        sent["tools"] = [{"type": "function", "strict": False, **tool} for tool in request.tools]
    if request.output is not None:
        shape = {"type": "json_schema", "name": "output", "schema": request.output, "strict": False}
        sent["text"] = {**sent.get("text", {}), "format": shape}
    return sent


def _file(file: Encoded) -> Json:
    if file.type in IMAGES:
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    return {"type": "input_file", "filename": file.name, "file_data": file.url}


def _items(message: Message, source: str, request: Request) -> list[Json]:
    if raw := raw_blocks(message, source):
        return [
            item | {"name": safe_name(item["name"])} if item["type"] == "function_call" else item
            for item in raw
        ]
    text, files = result_text(message), [*map(_file, encoded_files(message, request))]
    content = [*files, {"type": "input_text", "text": text}] if files else text
    if message["role"] == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    said = [{"role": message["role"], "content": content}] if content else []
    return said + [
        {
            "type": "function_call",
            "call_id": call["id"],
            "name": safe_name(call["name"]),
            "arguments": json.dumps(arguments_object(call), ensure_ascii=False),
        }
        for call in message.get("tool_calls", ())
    ]


async def read(source: str, events: Events, progress: Progress) -> Message:
    done: list[Json] = []
    async for event in events:
        match event.get("type"):
            case "response.output_text.delta":
                progress.text(event["delta"])
            case "response.output_item.done":
                done.append(event["item"])
            case "error":
                raise Reported(event)
            case "response.completed" | "response.incomplete" | "response.failed" as end:
                response = event["response"]
                progress.usage = usage(response.get("usage") or {}, "input_tokens", "output_tokens")
                if end == "response.failed":
                    raise Reported(response.get("error") or "the response failed")
                if end == "response.incomplete" or response.get("status") == "incomplete":
                    reason = (response.get("incomplete_details") or {}).get("reason")
                    if reason == "content_filter":
                        raise refused(reason)
                    raise truncated() if reason == "max_output_tokens" else cut_off()
                await _drain(events)
                return _reply(response.get("output") or done, source)
    raise cut_off()


async def _drain(events: Events) -> None:
    """Only a stream that was read to its end leaves a connection to use again."""
    with suppress(Exception):  # the reply is whole already
        async with asyncio.timeout(1):
            async for _ in events:
                pass


def _reply(items: list[Json], source: str) -> Message:
    said = [item for item in items if item["type"] == "message"]
    if refusals := [p["refusal"] for item in said for p in item["content"] if p.get("refusal")]:
        raise refused(" ".join(refusals))
    final = [item for item in said if item.get("phase") != "commentary"] or said
    calls = [
        ToolCall(id=i["call_id"], name=i["name"], arguments=parse_arguments(i["arguments"]))
        for i in items
        if i["type"] == "function_call"
    ]
    message = assistant("".join(p.get("text", "") for i in final for p in i["content"]), calls)
    message["raw"] = {"source": source, "blocks": items}
    return message
