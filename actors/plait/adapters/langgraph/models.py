"""Watching the models that a step calls, however deep in the user's code."""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM

from plait.adapters.adapter import Turn
from plait.adapters.langgraph.session import Unsupported
from plait.adapters.langgraph.values import shown
from plait.agents import Message, Usage


class _Request(NamedTuple):
    model: str
    messages: list[BaseMessage]
    tools: list[dict[str, Any]]
    is_shown: bool


class _Inline(BaseCallbackHandler):
    run_inline = raise_error = True

    @property
    def ignore_chain(self) -> bool:
        return True


class Guard(_Inline):
    """For flow code, which runs again on every replay."""

    def on_llm_start(self, *_: Any, **__: Any) -> None:
        raise Unsupported(
            "A model or a tool was invoked outside any step, where every replay would repeat it. "
            "In an @entrypoint, move the call into a @task. In wrap_tool_call, move it into the "
            "tool, or into an after_model hook."
        )

    on_chat_model_start = on_tool_start = on_llm_start


class Recorder(_Inline):
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._open: dict[UUID, _Request] = {}
        self._streamed: set[UUID] = set()
        self.digests: list[str] = []

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **about: Any
    ) -> None:
        given, metadata = about.get("invocation_params") or {}, about.get("metadata") or {}
        names = (metadata.get("ls_model_name"), given.get("model"), given.get("model_name"))
        model = next(filter(None, names), None) or (serialized or {}).get("name") or "model"
        tools = [t.get("function", t) for t in given.get("tools") or () if isinstance(t, dict)]
        is_shown = TAG_NOSTREAM not in (about.get("tags") or ())
        self._open[run_id] = _Request(str(model), messages[0], shown(tools), is_shown)

    def on_llm_start(self, serialized: Any, prompts: list[str], **about: Any) -> None:
        self.on_chat_model_start(serialized, [[HumanMessage(prompts[0])]], **about)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        self._streamed.add(run_id)
        self._emit(run_id, token if chunk is None else chunk.text)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        reply = next((each for choices in response.generations for each in choices), None)
        if reply and run_id not in self._streamed:
            self._emit(run_id, reply.text)
        counts = getattr(getattr(reply, "message", None), "usage_metadata", None)
        self._record(run_id, _usage(counts or {}), None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._record(run_id, Usage(), type(error).__name__)

    # LangChain streams a model's reply when a handler has these two.

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[Any]) -> Iterator[Any]:
        return output

    def _emit(self, run_id: UUID, text: Any) -> None:
        if text and (request := self._open.get(run_id)) and request.is_shown:
            self._turn.ctx.emit(shown(str(text)))

    def _record(self, run_id: UUID, usage: Usage, error: str | None) -> None:
        if (request := self._open.pop(run_id, None)) is None:
            return
        messages, system = request.messages, None
        if messages and isinstance(messages[0], SystemMessage):
            messages, system = messages[1:], shown(str(messages[0].text))
        about: dict[str, Any] = {"system": system, "tools": request.tools, "error": error}
        self.digests += self._turn.models.record(
            request.model, messages, _converted, usage=usage, **about
        )


def _usage(counts: Mapping[str, Any]) -> Usage:
    """LangChain counts cached tokens within the input."""
    details = counts.get("input_token_details") or {}
    read, written = details.get("cache_read") or 0, details.get("cache_creation") or 0
    fresh = max(counts.get("input_tokens", 0) - read - written, 0)
    return Usage(fresh, counts.get("output_tokens", 0), read, written)


def _converted(native: BaseMessage) -> Iterator[Message]:
    message: Message = {"role": "user", "content": str(native.text)}
    if isinstance(native, AIMessage):
        message["role"] = "assistant"
        if native.tool_calls:
            message["tool_calls"] = [
                {"id": call["id"] or "", "name": call["name"], "arguments": shown(call["args"])}
                for call in native.tool_calls
            ]
    elif isinstance(native, ToolMessage):
        message["role"], message["tool_call_id"] = "tool", native.tool_call_id
        if native.status == "error":
            message["is_error"] = True
    yield message
