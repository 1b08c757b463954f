"""Whatever a model writes can be logged, so that odd text never ends a conversation."""

import json
import re
from typing import Any, Final

from plait.agents.messages import Message, ToolCall
from plait.protocol.errors import InvalidValue
from plait.protocol.values import MAX_VALUE, check_bounds, clean_text

_ROOM: Final = MAX_VALUE // 4  # for each of a reply's text, calls and raw blocks
_LEVELS_ABOVE: Final = 20  # the state, and the record of a call, nest a message in more
_MALFORMED: Final = 20_000  # characters of arguments that no tool will get


def valid_text(text: str) -> str:
    """A stream may split a surrogate pair, so halves are joined before lone ones are replaced."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def json_text(text: str) -> str:
    """A model that was asked for JSON in words may put it in a fence, with a remark around it."""
    # A server with no parser of reasoning leaves it in the text.
    bare = re.sub(r"(?s)\A\s*<think>.*?</think>", "", text).strip()
    fenced = not bare.startswith(("{", "[", '"')) and re.search(r"```(?:json)?(.*)```", bare, re.S)
    return fenced[1] if fenced else bare.removeprefix("```json").strip("`")


def storable(reply: Message) -> Message:
    """Arguments are never altered for a tool: those that cannot be logged become malformed."""
    message = reply.copy()
    message["content"] = valid_text(reply["content"])
    if not _fits(message["content"], _ROOM):
        message["content"] = clean_text(message["content"], _ROOM // 4)
    if calls := reply.get("tool_calls"):
        message["tool_calls"] = [_call(each, _ROOM // len(calls)) for each in calls]
    if "raw" in message and (message != reply or not _fits(message["raw"], _ROOM)):
        del message["raw"]
    return message


def _call(call: ToolCall, room: int) -> ToolCall:
    arguments = call["arguments"]
    if not isinstance(arguments, str) and not _fits(arguments, room):
        try:
            arguments = "(too large, too deep, or not Unicode) " + json.dumps(
                arguments, default=str
            )
        except (ValueError, RecursionError):
            arguments = "(too deep)"
    if isinstance(arguments, str):
        arguments = clean_text(arguments, min(_MALFORMED, room // 4))
    name = clean_text(call["name"], 200)
    return {"id": valid_text(call["id"]), "name": name, "arguments": arguments}


def _fits(value: Any, room: int) -> bool:
    try:
        check_bounds({"reply": value}, "a reply", room, _LEVELS_ABOVE)
    except InvalidValue:
        return False
    return True
