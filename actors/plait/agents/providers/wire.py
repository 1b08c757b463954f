"""What the wire formats share: a request that every provider takes, and the parts of a reply."""

import json
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, Final

from plait.agents.base import Request
from plait.agents.messages import Message, ToolCall, user
from plait.agents.providers import schemas
from plait.agents.providers.files import with_files_in_words

Json = dict[str, Any]
Events = AsyncIterator[Json]
CONTINUE: Final = "Continue."


def sendable(request: Request) -> Request:
    return replace(
        request,
        messages=sendable_history([with_files_in_words(m, request) for m in request.messages]),
        system=request.system if request.system and request.system.strip() else None,
        tools=[t | {"parameters": schemas.parameters(t["parameters"])} for t in request.tools],
        output=None if request.output is None else schemas.output_object(request.output),
    )


def sendable_history(messages: Sequence[Message]) -> list[Message]:
    """Nothing is blank, results follow their calls, and the assistant is neither first nor last."""
    sent: list[Message] = []
    for message in messages:
        blank, place = not message["content"].strip(), len(sent)
        if message["role"] == "tool":
            while place and sent[place - 1]["role"] == "user":
                place -= 1
            sent.insert(place, message)
        elif not blank or message.get("tool_calls"):
            sent.append(message)
        elif message["role"] == "user":
            sent.append(user("(An empty message.)"))
    if not sent or sent[0]["role"] == "assistant":
        sent.insert(0, user("Begin."))
    if sent[-1]["role"] == "assistant" and not sent[-1].get("tool_calls"):
        sent.append(user(CONTINUE))
    return sent


def safe_name(name: str) -> str:
    """A model may make up a name, or another provider an id, that this one refuses to read."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "_"


def raw_blocks(message: Message, source: str) -> list[Any] | None:
    raw = message.get("raw")
    return raw["blocks"] if raw and raw["source"] == source else None


def parse_arguments(text: str) -> Json | str:
    try:
        found = json.loads(text.strip() or "{}")
        json.dumps(found, allow_nan=False, ensure_ascii=False).encode()  # or it cannot be logged
    except (ValueError, RecursionError):
        return text
    return found if isinstance(found, dict) else text


def arguments_object(call: ToolCall) -> Json:
    """Many servers refuse a history in which a call's arguments are not an object."""
    arguments = call["arguments"]
    return {"invalid_json": arguments} if isinstance(arguments, str) else arguments


def result_text(message: Message) -> str:
    """For an API that has no flag for a failed call."""
    return ("Error: " if message.get("is_error") else "") + message["content"]


def assistant(text: str, calls: list[ToolCall]) -> Message:
    message: Message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = calls
    return message
