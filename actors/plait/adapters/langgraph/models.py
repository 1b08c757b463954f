"""Watching the models that a step calls, however deep in the user's code."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple
from uuid import UUID

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM

from plait.adapters.adapter import AgentTurn
from plait.adapters.langgraph.values import shown
from plait.adapters.langgraph.watchers import ToolWatcher
from plait.agents import Message, Usage
from plait.agents.langchain import usage_of
from plait.agents.meter import Meter

# LangChain streams a model's reply when a handler has these two.
_TAPS: Final = dict.fromkeys(("tap_output_aiter", "tap_output_iter"), lambda _, output: output)
_LOSSY: Final = "generic-fake-chat-model"  # the fake of LangChain's manual streams no tool calls


class _Request(NamedTuple):
    model: str
    messages: list[BaseMessage]
    tools: list[dict[str, Any]]
    is_shown: bool
    meter: Meter


class Recorder(ToolWatcher):
    """One handler does both jobs, since LangChain's work for each handler is not small."""

    def __init__(self, turn: AgentTurn, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._turn = turn
        self._open: dict[UUID, _Request] = {}
        self._streamed: set[UUID] = set()
        self.digests: list[str] = []
        vars(self).update(_TAPS)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **about: Any
    ) -> None:
        given, metadata = about.get("invocation_params") or {}, about.get("metadata") or {}
        if given.get("_type") == _LOSSY:
            for name in _TAPS:
                vars(self).pop(name, None)
        names = (metadata.get("ls_model_name"), given.get("model"), given.get("model_name"))
        model = next(filter(None, names), None) or (serialized or {}).get("name") or "model"
        tools = [t.get("function", t) for t in given.get("tools") or () if isinstance(t, dict)]
        is_shown = TAG_NOSTREAM not in (about.get("tags") or ())
        meter = self._turn.models.meter(
            str(model), lambda: [tools, *([*_converted(each)] for each in messages[0])]
        )
        self._open[run_id] = _Request(
            str(model), messages[0], shown(tools), is_shown, meter.begin()
        )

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
        self._record(run_id, usage_of(counts or {}), None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._record(run_id, Usage(), error)

    def _emit(self, run_id: UUID, text: Any) -> None:
        if text and (request := self._open.get(run_id)) and request.is_shown:
            self._turn.ctx.emit(shown(str(text)))

    def _record(self, run_id: UUID, usage: Usage, error: BaseException | None) -> None:
        if (request := self._open.pop(run_id, None)) is None:
            return
        request.meter.end(error)
        messages, system = request.messages, None
        if messages and isinstance(messages[0], SystemMessage):
            messages, system = messages[1:], shown(str(messages[0].text))
        about: dict[str, Any] = {"system": system, "tools": request.tools}
        about["error"] = None if error is None else type(error).__name__
        self.digests += self._turn.models.record(
            request.model, messages, _converted, usage=usage, **about
        )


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
