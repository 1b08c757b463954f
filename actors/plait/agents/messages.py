"""A conversation as plain data, the same for every provider."""

from collections.abc import Iterable, Sequence
from typing import Any, Final, Literal, NotRequired

from typing_extensions import TypedDict

from plait.protocol.files import File, as_file

INTERRUPTED: Final = (
    "This call was interrupted and left no result. It may have had its effect: "
    "do not repeat it without checking."
)
CONFIRMED: Final = "A person confirmed that this call had its effect."


# A model's request to call a tool.
class ToolCall(TypedDict):
    id: str
    name: str
    arguments: dict[str, Any] | str  # text, if the model did not write a JSON object


class Raw(TypedDict):
    """A reply as its provider gave it. It goes back unchanged, to that provider and model only."""

    source: str
    blocks: list[Any]


# One message in a conversation, as a plain dict.
class Message(TypedDict):
    role: Literal["user", "assistant", "tool"]
    content: str
    files: NotRequired[list[File]]  # from the user or a tool
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    is_error: NotRequired[bool]
    raw: NotRequired[Raw]
    incomplete: NotRequired[bool]  # it was cut off by a cancel


def user(text: str, files: Iterable[File] = ()) -> Message:
    return _with_files({"role": "user", "content": text}, files)


def said(prompt: str | None, files: Sequence[File], inbox: Iterable[Any]) -> list[Message]:
    """An agent's input, and then its signals: each is text, or has `text` and `files`."""
    sent = [
        user(it) if isinstance(it, str) else user(it.get("text", ""), it.get("files", ()))
        for it in inbox
    ]
    return [user(prompt or "", files), *sent] if prompt or files else sent


def result(
    call: ToolCall, content: str, *, is_error: bool = False, files: Iterable[File] = ()
) -> Message:
    message: Message = {"role": "tool", "tool_call_id": call["id"], "content": content}
    if is_error:
        message["is_error"] = True
    return _with_files(message, files)


def _with_files(message: Message, files: Iterable[File]) -> Message:
    """They may be in their plain form, as the log has them."""
    listed = [as_file(each) for each in files]
    return {**message, "files": listed} if listed else message


def as_messages(prompt: str | Iterable[Message | str]) -> list[Message]:
    parts = [prompt] if isinstance(prompt, str) else prompt
    return [
        user(it) if isinstance(it, str) else _with_files(it, it["files"]) if "files" in it else it
        for it in parts
    ]


def open_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls of the last turn that have no result. Providers refuse a history that has one."""
    answered = set()
    for message in reversed(messages):
        if message["role"] != "tool":
            return [call for call in message.get("tool_calls", ()) if call["id"] not in answered]
        answered.add(message.get("tool_call_id"))
    return []


def with_results(messages: Sequence[Message]) -> list[Message]:
    """The same history, in which every call before the last turn has a result."""
    whole: list[Message] = []
    calls: Sequence[ToolCall] = ()  # of the turn before, unless they are known to have results
    for message in messages:
        if message["role"] != "tool":
            if calls:
                whole += [result(call, INTERRUPTED, is_error=True) for call in open_calls(whole)]
            calls = message.get("tool_calls", ())
        elif calls and calls[0]["id"] == message.get("tool_call_id"):  # they mostly come in order
            calls = calls[1:]
        whole.append(message)
    return whole
