"""What some servers need of a request, and others refuse.

A gateway hides which server is behind it, so each change is made once a refusal has asked for it.
"""

import re
from collections.abc import Callable
from copy import deepcopy
from typing import Final, NamedTuple

from plait.agents.providers.failures import STALE_THINKING
from plait.agents.providers.schemas import in_words
from plait.agents.providers.wire import Json
from plait.protocol.names import short_digest


class Dialect(NamedTuple):
    refusal: str  # a pattern
    change: Callable[[Json], None]
    lasting: bool = True  # it is true of the server, and not only of this conversation

    def asked_by(self, error: str) -> bool:
        return bool(re.search(self.refusal, error, re.I | re.S))

    def of(self, body: Json) -> Json:
        self.change(changed := deepcopy(body))
        return changed


def _no_stream_options(body: Json) -> None:
    body.pop("stream_options", None)


def completion_tokens(body: Json) -> None:
    if "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")


def _shape_in_words(body: Json) -> None:
    if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
        del body["response_format"]
        messages = body["messages"]
        system = messages.pop(0)["content"] if messages[0]["role"] == "system" else None
        messages.insert(0, {"role": "system", "content": in_words(system, schema)})


def _assistant_after_results(body: Json) -> None:
    messages = body["messages"]
    for index in range(len(messages) - 1, 0, -1):
        if (messages[index - 1]["role"], messages[index]["role"]) == ("tool", "user"):
            messages.insert(index, {"role": "assistant", "content": "I have the results."})


def _short_ids(body: Json) -> None:
    for message in body["messages"]:
        for holder in (message, *message.get("tool_calls", ())):
            for name in holder.keys() & {"id", "tool_call_id"}:
                if not re.fullmatch(r"[A-Za-z0-9]{9}", holder[name]):
                    holder[name] = short_digest(holder[name])[:9]


def _unsigned_calls(body: Json) -> None:
    """Google documents this value for calls that another model made."""
    signature = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    for message in body["messages"]:
        for call in message.get("tool_calls", ())[:1]:
            call.setdefault("extra_content", signature)


def _empty_reasoning(body: Json) -> None:
    for message in body["messages"]:
        if message["role"] == "assistant":
            message.setdefault("reasoning_content", "")


def _no_reasoning(body: Json) -> None:
    for message in body["messages"]:
        for name in ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"):
            message.pop(name, None)


def _no_encrypted_reasoning(body: Json) -> None:
    body["include"] = [each for each in body["include"] if each != "reasoning.encrypted_content"]


def _no_reasoning_items(body: Json) -> None:
    """An item that keeps its id is refused without the reasoning that led to it."""
    kept = [item for item in body["input"] if item.get("type") != "reasoning"]
    body["input"] = [{k: v for k, v in item.items() if k != "id"} for item in kept]


CHAT: Final = (
    Dialect(r"stream_options", _no_stream_options),
    Dialect(r"max_tokens.*not supported.*max_completion_tokens", completion_tokens),
    Dialect(r"response.format.*unavailable|not support.*json_schema", _shape_in_words),
    Dialect(r"response.format|json_schema", _shape_in_words, lasting=False),
    Dialect(r"role \W*user\W* after role \W*tool|roles must alternate", _assistant_after_results),
    Dialect(r"tool call id.*length of 9|tool_call.*id\W+string too long", _short_ids),
    Dialect(r"missing a \W?thought_signature", _unsigned_calls),
    Dialect(
        r"missing \W?reasoning_content|reasoning_content.*(passed back|missing)", _empty_reasoning
    ),
    Dialect(r"messages.*reasoning.*(unsupported|not permitted)", _no_reasoning),
    Dialect(STALE_THINKING, _no_reasoning, lasting=False),
)
RESPONSES: Final = (
    Dialect(r"encrypted content is not supported", _no_encrypted_reasoning),
    Dialect(r"invalid_encrypted_content|could not be verified", _no_reasoning_items, lasting=False),
)
