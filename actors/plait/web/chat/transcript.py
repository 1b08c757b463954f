"""A thread's log, as the messages that its user sees.

Only the log adds to them for good. Streamed text is a *draft*, which gives way to what its step
logs, so an attempt that fails leaves nothing behind. Ids follow from the log, and are the same in
every response and on every server.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Final

from ag_ui.core import AssistantMessage, FunctionCall, Message, ToolCall, ToolMessage

from plait.adapters.shown import reply_in, returned_in
from plait.audit.natives import Said
from plait.protocol import moves, records
from plait.protocol.events import Event
from plait.protocol.files import File
from plait.protocol.names import SEPARATOR
from plait.protocol.patches import Patch
from plait.store.follower import Chunk
from plait.web.chat.attachments import files_of, user_message
from plait.web.chat.drafts import Drafts, message_id
from plait.web.users import MAILBOX

APPROVALS: Final = ("approval", "escalation")
_FAILED: Final = "The tool failed."
_NOT_RUN: Final = "The tool was not run."
_THINK: Final = "think"  # the step in which `agent()` asks its model


@dataclass
class _Entry:
    message: Message
    results: dict[str, ToolMessage] = field(default_factory=dict)  # by call


@dataclass(eq=False)
class _Call:
    id: str
    name: str
    arguments: Any
    entry: _Entry
    key: str | None = None  # with `agent()`, the id that the message with its result will name
    error: str | None = None  # what it has come to, if it never gives a result

    def end(self, content: str, error: str | None = None) -> None:
        self.entry.results[self.id] = ToolMessage(
            id=f"{self.id}-result", tool_call_id=self.id, content=content, error=error
        )


class Transcript:
    def __init__(self, address: Callable[[File], str]) -> None:
        self.files: set[str] = set()  # the ids of the messages' attachments
        self.unread: list[str] = []  # the ids of messages that the agent has yet to take
        self.drafts, self.turn_failed = Drafts(), False
        self._has_error = False  # the state's `error`, which is logged only when it changes
        self._is_guarded = False  # a guardrail has given a verdict
        self._address = address
        self._entries: dict[str, _Entry] = {}
        self._kinds: dict[str, str] = {}  # of the steps that are open
        self._calls: list[_Call] = []  # that have no result
        self._working: dict[str, _Call] = {}  # by the open step that approves or makes it
        self._replies: dict[str, _Entry] = {}  # of this turn, by their keys

    @property
    def messages(self) -> list[Message]:
        entries = self._entries.values()
        return [each for entry in entries for each in (entry.message, *entry.results.values())]

    def message(self, id: str) -> Message | None:
        return entry.message if (entry := self._entries.get(id)) else None

    def call_at(self, step: str) -> str | None:
        """The id of the tool call that this step, or a step of its child, belongs to."""
        call = self._working.get(step.partition(SEPARATOR)[0])
        return call.id if call else None

    def add(self, item: Event | Chunk) -> None:
        if isinstance(item, Chunk):
            return self._draft(item)
        step = item.step or ""
        match record := item.record:
            case records.Signal() if item.node == MAILBOX:
                self._hear(item)
            case records.Take() if record.mailbox == MAILBOX:
                del self.unread[: record.count]
            case records.Calls():
                del self.unread[: record.taken]
                for change in item.payload.get("changes", ()):
                    if isinstance(change, list):  # the others refer to what is logged already
                        self._read_patch(item, change)
                self._open(record, item.payload.get("calls", {}))
            case records.Decision():
                for move in record.moves:
                    if isinstance(move, moves.DivertMove | moves.CloseMove):
                        self._give_up(move.of)
            case records.Outcome(result="success", ignored=False) | records.Resolution(True):
                self._succeed(item, item.payload)
            case records.Answer(unchecked=False):
                self._succeed(item, {"result": item.payload.get("value")})
            case records.Outcome(late=False):
                self.drafts.drop(step)

    def end(self, status: str) -> None:
        """The run has ended. A reply that failed its turn may be one that a guardrail stopped."""
        self.drafts = Drafts()
        for id in self.unread if status == "completed" else ():
            del self._entries[id]
        if status == "failed" and (last := self._last_text()):
            del self._entries[last.message.id]
        self.unread, self._replies, self._kinds, self._working = [], {}, {}, {}
        self._close_calls()

    def _hear(self, event: Event) -> None:
        id = event.payload.get("id")
        if id is None or id in self._entries:
            id = message_id(event.run, event.seq)
        [[_, _, value]] = event.payload["patch"]
        self._entries[id] = _Entry(user_message(id, value, self._address))
        self.files |= {file.id for file in files_of(value)}
        self.unread.append(id)
        self.turn_failed = False

    def _draft(self, chunk: Chunk) -> None:
        """A sub-agent's text stands for the call that runs it, until that has its result.

        That would be a way round this agent's guardrails, or for a deeper one round its parent's.
        """
        _, *below = chunk.run.split(SEPARATOR)
        if len(below) == 1 and below[0] in self._working and chunk.node == _THINK:
            if not self._is_guarded:
                self.drafts.add(below[0], chunk)
        elif not below and chunk.step in self._kinds and chunk.step not in self._working:
            self.drafts.add(chunk.step, chunk)

    def _open(self, calls: records.Calls, logged: dict[str, Any]) -> None:
        for step in calls.abandon:
            self._give_up(step)
        for each in calls.calls:
            said = logged.get(each.step, {})
            if each.declared:  # by `agent()`
                key = said.get("item", {}).get("id")
                if call := key and self._call_with(key):
                    self._working[each.step] = call
                elif each.node == _THINK:
                    self._kinds[each.step] = each.kind
            else:
                self._open_adopted(each, said.get("arguments") or {})

    def _open_adopted(self, step: records.Call, arguments: Any) -> None:
        self._kinds[step.step] = step.kind
        name, error = step.node, _FAILED
        if step.kind == "wait" and name in APPROVALS and isinstance(arguments, dict):
            name, arguments, error = arguments.get("tool", ""), arguments.get("arguments"), _NOT_RUN
        free = [c for c in self._calls if c.name == name and c not in self._working.values()]
        # A person may have changed the arguments.
        if call := min(free, key=lambda c: (c.arguments != arguments, not c.error), default=None):
            self._working[step.step], call.error = call, error

    def _give_up(self, step: str) -> None:
        """Its call stays open, since an escalation or a retry may follow."""
        self.drafts.drop(step)
        kind, call = self._kinds.pop(step, None), self._working.pop(step, None)
        if call and not call.key and kind != "wait":
            call.end(_FAILED, _FAILED)

    def _succeed(self, event: Event, payload: dict[str, Any]) -> None:
        step, result = event.step or "", payload.get("result")
        self.drafts.drop(step)
        self._is_guarded |= "guardrails" in payload.get("facts", ())
        kind, call = self._kinds.pop(step, None), self._working.pop(step, None)
        id = message_id(event.run, step, event.attempt)
        if call and call.key:
            pass  # its result is a message
        elif call and kind == "wait":
            if not (result.get("approve") if isinstance(result, dict) else result):
                self._end_call(call, _NOT_RUN, _NOT_RUN)
        elif call and (returned := returned_in(result)):
            failure = _FAILED if returned.failed else None
            self._end_call(call, failure or _as_text(returned.value), failure)
        elif kind and kind != "wait" and (said := reply_in(result, kind)):
            self._say(id, said)
        self._read_patch(event, payload.get("patch", ()))

    def _read_patch(self, event: Event, patch: Patch) -> None:
        """What `agent()` says and is told is in its state's `messages`, past its guardrails."""
        id = message_id(event.run, event.step, event.attempt)
        changes = {name: (op, value) for op, name, value in patch}
        if event.node == _THINK and "error" in changes:
            self._has_error = changes["error"][1] is not None
        match changes:
            case {"messages": ("append", messages)}:
                self._write(id, messages)
            case {"messages": (_, [*earlier, reply])} if event.node == _THINK:  # it has cut them
                latest = takewhile(lambda each: each["role"] != "assistant", reversed(earlier))
                self._write(id, [*latest, reply])
            case {"answer": (_, answer)}:
                self._conclude(f"{id}-answer", answer)

    def _write(self, id: str, messages: list[Any]) -> None:
        for message in messages:
            text, calls = message["content"], message.get("tool_calls", ())
            if message["role"] == "assistant":
                said = Said(text, [(each["name"], each["arguments"]) for each in calls])
                self._say(id, said, [each["id"] for each in calls])
                self.turn_failed, self._replies = self._has_error and not self.unread, {}
            elif message["role"] == "tool" and (call := self._call_with(message["tool_call_id"])):
                why = _NOT_RUN if text.startswith("Not run") else _FAILED
                error = why if message.get("is_error") else None  # whose text is not for the user
                self._end_call(call, error or text, error)

    def _call_with(self, key: str) -> _Call | None:
        return next((each for each in self._calls if each.key == key), None)

    def _say(self, id: str, said: Said, keys: Sequence[str] = ()) -> None:
        if earlier := self._replies.get(said.key or id):
            earlier.message = earlier.message.model_copy(update={"content": said.text or None})
            return
        self._close_calls()
        if not (said.text or said.calls):
            return
        entry = _Entry(AssistantMessage(id=id, content=said.text or None))
        self._entries[id] = self._replies[said.key or id] = entry
        calls = [_Call(f"{id}-{n}", *call, entry) for n, call in enumerate(said.calls)]
        for call, key in zip(calls, keys, strict=False):
            call.key = key
        self._calls += calls
        entry.message = entry.message.model_copy(
            update={"tool_calls": [*map(_shown, calls)] or None}
        )

    def _conclude(self, id: str, answer: object) -> None:
        """The turn's answer has the last word, since a guardrail may have changed the reply."""
        texts = (each.message.content for each in self._replies.values())
        if isinstance(answer, str) and answer and answer not in texts:
            if last := self._last_text():
                last.message = AssistantMessage(id=last.message.id, content=answer)
            else:
                self._entries[id] = _Entry(AssistantMessage(id=id, content=answer))
        self._replies = {}
        self._close_calls()

    def _last_text(self) -> _Entry | None:
        last = next(reversed(self._replies.values()), None)
        return last if last and not getattr(last.message, "tool_calls", None) else None

    def _close_calls(self) -> None:
        """Those that the agent has moved on from. A handoff, for one, is no step."""
        for call in [each for each in self._calls if each not in self._working.values()]:
            self._end_call(call, call.error or "", call.error)

    def _end_call(self, call: _Call, content: str, error: str | None) -> None:
        self._calls.remove(call)
        call.end(content, error)


def _shown(call: _Call) -> ToolCall:
    function = FunctionCall(name=call.name, arguments=_as_text(call.arguments))
    return ToolCall(id=call.id, function=function)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
