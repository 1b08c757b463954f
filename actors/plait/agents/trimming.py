"""Changing a history that a provider will not take as it is."""

import json
from collections.abc import Collection, Sequence
from typing import Final

from plait.agents.messages import Message

_SHORTEST: Final = 200  # characters; below this, cutting frees nothing
_THINKING: Final = ("thinking", "redacted_thinking")
_WITHHELD: Final = {
    "user": "(This message is withheld, because {} refused it.)",
    "tool": "(The call has ended. Its result is withheld, because {} refused it.)",
}


def without_thinking(message: Message) -> Message:
    """Claude's thinking is bound to all that came before it. Other servers need theirs back."""
    kept = message.copy()
    if not (raw := kept.pop("raw", None)):
        return message
    source, blocks = raw["source"], raw["blocks"]
    if source.startswith("anthropic:"):
        blocks = [block for block in blocks if block["type"] not in _THINKING]
    elif source.startswith("langchain:"):
        if isinstance(parts := blocks[0]["content"], list):
            parts = [p for p in parts if not isinstance(p, dict) or p.get("type") not in _THINKING]
        blocks = [blocks[0] | {"content": parts}]
    elif not source.startswith("openai-"):  # nothing is known of a user's own model
        return kept
    kept["raw"] = {"source": source, "blocks": blocks}
    return kept


def size_of(message: Message) -> int:
    """In characters."""
    return sum(map(len, _texts(message)))


def halved(messages: Sequence[Message], spared: Collection[int]) -> list[Message] | None:
    """With no text longer than half of the longest. None if all are short already."""
    texts = (text for i, each in enumerate(messages) if i not in spared for text in _texts(each))
    if (limit := max(map(len, texts), default=0) // 2) < _SHORTEST:
        return None
    return [each if i in spared else clipped(each, limit) for i, each in enumerate(messages)]


def withheld(messages: Sequence[Message], by: str = "the model's provider") -> list[Message]:
    """Without the text and files of what has come since the model last replied."""
    kept = list(messages)
    for index in reversed(range(len(kept))):
        if (role := kept[index]["role"]) == "assistant":
            break
        kept[index] = kept[index].copy()
        kept[index]["content"] = _WITHHELD[role].format(by)
        kept[index].pop("files", None)
    return kept


def clipped(message: Message, limit: int) -> Message:
    short = message.copy()
    short["content"] = _ends(message["content"], limit)
    if calls := [call.copy() for call in message.get("tool_calls", ())]:
        for call in calls:
            if len(text := json.dumps(call["arguments"])) > limit:
                call["arguments"] = {"shortened": _ends(text, limit // 2)}
        short["tool_calls"] = calls
    if short != message:
        short.pop("raw", None)
    return without_thinking(short)


def _texts(message: Message) -> list[str]:
    calls = message.get("tool_calls", ())
    return [message["content"], *(json.dumps(call["arguments"]) for call in calls)]


def _ends(text: str, limit: int) -> str:
    gap = "\n[Part of this was cut, to fit the context window.]\n"
    keep = (limit - len(gap)) // 2
    return text if len(text) <= limit else text[:keep] + gap + text[-keep:]
