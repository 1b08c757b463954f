"""LangChain's chat models, as Plait's."""

import re
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import pairwise
from typing import Any, Final
from uuid import uuid4

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from plait.agents.attachments import is_text, type_of
from plait.agents.base import Model, Price, Progress, Request, Usage
from plait.agents.messages import Message, ToolCall, user
from plait.agents.providers.failures import (
    STALE_THINKING,
    check_answered,
    classify,
    no_calls,
    refused,
)
from plait.agents.providers.files import AUDIO, IMAGES, PDF, encoded_files
from plait.agents.providers.schemas import in_words
from plait.agents.providers.wire import parse_arguments, safe_name, sendable
from plait.agents.tools import Arguments
from plait.agents.trimming import without_thinking
from plait.extras import require
from plait.graph.outcomes import Fail, Retry
from plait.protocol.errors import InvalidGraph
from plait.protocol.files import File

# Each provider has its own words. LangChain joins those that come in several chunks.
_REASONS: Final = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_WHOLE: Final = re.compile(
    r"(stop(_sequence)?|end_turn|tool_(calls?|use)|function_call|completed?|eos(_token)?)+", re.I
)
_ABILITIES: Final = (
    dict.fromkeys(IMAGES, "image_inputs")
    | dict.fromkeys(AUDIO, "audio_inputs")
    | {PDF: "pdf_inputs"}
)


def langchain_core(module: str) -> Any:
    return require(f"langchain_core.{module}", "langchain")


class LangChainModel(Model):
    """Wraps a LangChain chat model. Plait does the retrying, so turn its own retries off."""

    def __init__(
        self,
        chat_model: Any,
        *,
        name: str | None = None,
        price: Price | None = None,
        fallbacks: Sequence[Model | str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(chat_model, langchain_core("language_models").BaseChatModel):
            raise InvalidGraph(
                f"LangChainModel takes a LangChain chat model, not a {type(chat_model).__name__}. "
                "Pass it unbound: tools go to the agent, and options in settings=."
            )
        own = (getattr(chat_model, each, None) for each in ("model_name", "model", "model_id"))
        name = name or next((n for n in own if isinstance(n, str)), type(chat_model).__name__)
        super().__init__(name, price=price, fallbacks=fallbacks, settings=settings)
        self._chat, self._source = chat_model, f"langchain:{type(chat_model).__name__}:{name}"

    def takes_file(self, file: File) -> bool:
        """Whether the chat model's profile allows this file. Without one, its server decides."""
        if is_text(file):
            return True
        ability = _ABILITIES.get(type_of(file))
        profile = getattr(self._chat, "profile", None) or {}
        return ability is not None and profile.get(ability) is not False

    async def complete(self, request: Request, progress: Progress) -> Message:
        request = replace(sendable(request), output=request.output)
        try:
            return await self._ask(request, progress)
        except Fail as error:
            if not re.search(STALE_THINKING, str(error), re.I):
                raise
        history = [without_thinking(each) for each in request.messages]
        return await self._ask(replace(request, messages=history), progress)

    async def _ask(self, request: Request, progress: Progress) -> Message:
        chat, reply = self._chat, None
        if request.tools:
            try:
                chat = chat.bind_tools([{"type": "function", "function": t} for t in request.tools])
            except NotImplementedError:
                raise Fail(f"{self.name} cannot call tools: it has no bind_tools") from None
        try:
            async with aclosing(chat.astream(self._prompt(request), **request.settings)) as chunks:
                async for chunk in chunks:
                    reply = chunk if reply is None else reply + chunk
                    progress.usage = usage_of(reply.usage_metadata or {})
                    if chunk.text:
                        progress.text(str(chunk.text))
        except Exception as error:
            raise self._failure(error) from None
        reason, message = _finish_reason(reply), self._message(reply)
        if re.match("tool_|function_", reason, re.I) and "tool_calls" not in message:
            raise no_calls()
        check_answered(message)
        return message

    def _prompt(self, request: Request) -> list[Any]:
        kinds, system = langchain_core("messages"), request.system
        if request.output is not None:  # in words, since no native option is common to all models
            system = in_words(system, request.output)
        prompt = [kinds.SystemMessage(system)] if system else []
        returned: list[Any] = []  # not every provider takes files in a tool's message
        for each, following in pairwise([*request.messages, user("")]):
            if each["role"] == "user":
                files, text = _file_blocks(each, request), each["content"]
                content = [*files, {"type": "text", "text": text}] if files else text
                prompt.append(kinds.HumanMessage(content))
            elif each["role"] == "tool":
                status = "error" if each.get("is_error") else "success"
                answers = each["tool_call_id"]
                prompt.append(
                    kinds.ToolMessage(each["content"], tool_call_id=answers, status=status)
                )
                returned += _file_blocks(each, request)
                if returned and following["role"] != "tool":
                    prompt.append(kinds.HumanMessage(returned))
                    returned = []
            else:
                raw = each.get("raw")
                own = raw["blocks"][0] if raw and raw["source"] == self._source else {}
                # Some providers drop invalid calls, and then refuse the results that answer them.
                calls = [
                    {
                        "id": call["id"],
                        "name": safe_name(call["name"]),
                        "args": _object(call["arguments"]),
                    }
                    for call in each.get("tool_calls", ())
                ]
                prompt.append(
                    kinds.AIMessage(**{"content": each["content"]} | own, tool_calls=calls)
                )
        return prompt

    def _message(self, reply: Any) -> Message:
        message: Message = {"role": "assistant", "content": str(reply.text)}
        # Not a chunk's `tool_calls`: LangChain completes broken JSON there, so 12 may become 1.
        calls = getattr(reply, "tool_call_chunks", None) or (
            reply.tool_calls + reply.invalid_tool_calls
        )
        if calls:
            message["tool_calls"] = [_call(each) for each in calls]
        extra = {k: v for k, v in reply.additional_kwargs.items() if k != "tool_calls"}
        if extra or not isinstance(reply.content, str):
            own = {"content": reply.content, "additional_kwargs": extra}
            own["response_metadata"] = reply.response_metadata
            blocks = [to_jsonable_python(own, fallback=str, bytes_mode="base64")]
            message["raw"] = {"source": self._source, "blocks": blocks}
        return message

    def _failure(self, error: Exception) -> Exception:
        failure = classify(error, "Check the chat model's key.")
        for value in vars(self._chat).values():
            if isinstance(value, SecretStr) and value:
                failure.args = (str(failure).replace(value.get_secret_value(), "***"),)
        return failure


def _file_blocks(message: Message, request: Request) -> list[dict[str, Any]]:
    return [
        {
            "type": "file" if file.type == PDF else file.type.partition("/")[0],
            "base64": file.data,
            "mime_type": file.type,
        }
        | ({"extras": {"filename": file.name}} if file.type == PDF else {})
        for file in encoded_files(message, request)
    ]


def _finish_reason(reply: Any) -> str:
    """Raises unless the reply is whole."""
    said = reply.response_metadata if reply else {}
    reason = next((str(said[key]) for key in _REASONS if said.get(key)), None)
    if reason is None and (
        reply is None or isinstance(reply, langchain_core("messages").AIMessageChunk)
    ):
        raise Retry(
            "the stream ended without a finish reason, so the reply may be cut short. "
            "If this chat model never gives one, set its disable_streaming=True"
        )
    if re.match("schema_enforcement|server_timeout|pause_turn|malformed", reason or "", re.I):
        raise Retry(f"the reply stopped unfinished: {reason}")
    if re.match("refusal|content_filter|safety|prohibited", reason or "", re.I):
        raise refused(reason)
    if reason is not None and not _WHOLE.fullmatch(reason):
        raise Fail(f"the reply was cut short ({reason}). If by length, raise the limit on tokens")
    return reason or ""


def usage_of(counts: Mapping[str, Any]) -> Usage:
    """LangChain counts cached tokens within the input."""
    details = counts.get("input_token_details") or {}
    read, written = details.get("cache_read") or 0, details.get("cache_creation") or 0
    fresh = max(counts.get("input_tokens", 0) - read - written, 0)
    return Usage(fresh, counts.get("output_tokens", 0), read, written)


def _call(call: Mapping[str, Any]) -> ToolCall:
    arguments = call["args"] or {}
    if isinstance(arguments, str):
        arguments = parse_arguments(arguments)
    id = call.get("id") or f"call_{uuid4().hex[:24]}"
    return {"id": id, "name": call["name"] or "", "arguments": arguments}


def _object(arguments: Arguments | str) -> Arguments:
    return arguments if isinstance(arguments, dict) else {}
