"""A thread's log, as the messages that its user sees.

Only the log adds to them for good. Streamed text is a *draft*, which gives way to what its step
logs, so an attempt that fails leaves nothing behind. Ids follow from the log, and are the same in
every response and on every server.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from ag_ui.core import AssistantMessage, FunctionCall, Message, ToolCall, ToolMessage

from plait.adapters.shown import Said, reply_in, returned_in
from plait.protocol import moves, records
from plait.protocol.events import Event
from plait.protocol.files import File
from plait.protocol.names import SEPARATOR, short_digest
from plait.protocol.patches import Patch
from plait.store.follower import Chunk
from plait.web.chat.attachments import files_of, user_message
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


@dataclass
class _Draft:
    id: str
    source: tuple[str, str, int]  # its run, step and attempt
    parts: list[str] = field(default_factory=list)
    index: int = 0  # of the chunk that comes next


class Transcript:
    def __init__(self, address: Callable[[File], str]) -> None:
        self.files: dict[str, File] = {}  # that the messages have attached, by id
        self.unread: list[str] = []  # the ids of messages that the agent has yet to take
        self.turn_failed = False
        self._address = address
        self._entries: dict[str, _Entry] = {}
        self._drafts: dict[str, _Draft] = {}  # by step
        self._kinds: dict[str, str] = {}  # of the steps that are open
        self._calls: list[_Call] = []  # that have no result
        self._working: dict[str, _Call] = {}  # by the open step that approves or makes it
        self._replies: dict[str, _Entry] = {}  # of this turn, by their keys

    @property
    def messages(self) -> list[Message]:
        entries = self._entries.values()
        return [each for entry in entries for each in (entry.message, *entry.results.values())]

    @property
    def drafts(self) -> list[AssistantMessage]:
        texts = ((draft.id, "".join(draft.parts)) for draft in self._drafts.values())
        return [AssistantMessage(id=id, content=text) for id, text in texts if text]

    def message(self, id: str) -> Message | None:
        return entry.message if (entry := self._entries.get(id)) else None

    def call_at(self, step: str, name: str, arguments: Any) -> str | None:
        """The id of the tool call that an approval is about, or whose sub-agent asks for it."""
        alike = (each for each in self._calls if (each.name, each.arguments) == (name, arguments))
        call = self._working.get(step.partition(SEPARATOR)[0]) or next(alike, None)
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
            case records.Claim() if item.node == _THINK:
                self._kinds.setdefault(step, "model")
            case records.Calls():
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
                self._drafts.pop(step, None)

    def end(self, status: str) -> None:
        """The run has ended. A reply that failed its turn may be one that a guardrail stopped."""
        self._drafts.clear()
        for id in self.unread if status == "completed" else ():
            del self._entries[id]
        if status == "failed" and (last := self._last_text()):
            del self._entries[last.message.id]
        self.unread, self._replies, self._kinds, self._working = [], {}, {}, {}
        self._close_calls()

    def _hear(self, event: Event) -> None:
        id = event.payload.get("id")
        if id is None or id in self._entries:
            id = _id(event.run, str(event.seq))
        [[_, _, value]] = event.payload["patch"]
        self._entries[id] = _Entry(user_message(id, value, self._address))
        self.files |= {file.id: file for file in files_of(value)}
        self.unread.append(id)
        self.turn_failed = False

    def _draft(self, chunk: Chunk) -> None:
        """A sub-agent's text stands for the call that runs it, until that has its result."""
        path = chunk.run.split(SEPARATOR)
        step = path[1] if len(path) > 1 else chunk.step
        if step not in self._kinds or (step == chunk.step and step in self._working):
            return
        source = (chunk.run, chunk.step, chunk.attempt)
        draft = self._drafts.get(step)
        if draft is None or (draft.source != source and chunk.index == 0):
            draft = self._drafts[step] = _Draft(_id(*map(str, source)), source)
        if (draft.source, draft.index) != (source, chunk.index):
            return  # some chunks were dropped, so the rest waits for the log
        draft.index += 1
        match chunk.value:
            case str(text):
                draft.parts.append(text)
            case {"call": int()}:  # another model has taken over
                draft.parts.clear()

    def _open(self, calls: records.Calls, logged: dict[str, Any]) -> None:
        for step in calls.abandon:
            self._give_up(step)
        for each in calls.calls:
            self._kinds[each.step] = each.kind
            name, arguments = each.node, logged.get(each.step, {}).get("arguments") or {}
            error = _FAILED
            if each.kind == "wait" and name in APPROVALS and isinstance(arguments, dict):
                name, arguments = arguments.get("tool", ""), arguments.get("arguments")
                error = _NOT_RUN
            free = [c for c in self._calls if c.name == name and c not in self._working.values()]
            # A person may have changed the arguments.
            if call := min(
                free, key=lambda c: (c.arguments != arguments, not c.error), default=None
            ):
                self._working[each.step], call.error = call, error

    def _give_up(self, step: str) -> None:
        """Its call stays open, since an escalation or a retry may follow."""
        self._drafts.pop(step, None)
        kind, call = self._kinds.pop(step, None), self._working.pop(step, None)
        if call and kind != "wait":
            call.end(_FAILED, _FAILED)

    def _succeed(self, event: Event, payload: dict[str, Any]) -> None:
        step, result = event.step or "", payload.get("result")
        self._drafts.pop(step, None)
        kind, call = self._kinds.pop(step, None), self._working.pop(step, None)
        id = _id(event.run, step, str(event.attempt))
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
        self._change(id, payload.get("patch", ()), event.node == _THINK)

    def _change(self, id: str, patch: Patch, replied: bool) -> None:
        """What `agent()` says and is told is in its state's `messages`."""
        for op, name, value in patch:
            if name == "messages" and (op == "append" or replied):
                # A history that is rewritten has nothing new but its last message.
                for message in value if op == "append" else value[-1:]:
                    self._write(id, message)
        changed = {name: value for _, name, value in patch}
        if "answer" in changed:
            self._conclude(f"{id}-answer", changed["answer"])
            self.turn_failed = bool(changed.get("error"))

    def _write(self, id: str, message: Any) -> None:
        match message:
            case {"role": "assistant", "content": text}:
                calls = message.get("tool_calls", ())
                said = Said(text, [(each["name"], each["arguments"]) for each in calls])
                self._say(id, said, [each["id"] for each in calls])
            case {"role": "tool", "tool_call_id": key, "content": content}:
                why = _NOT_RUN if content.startswith("Not run") else _FAILED
                error = why if message.get("is_error") else None
                if call := next((each for each in self._calls if each.key == key), None):
                    self._end_call(call, error or content, error)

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


def _id(*parts: str) -> str:
    return short_digest(*parts)[:16]


def _shown(call: _Call) -> ToolCall:
    function = FunctionCall(name=call.name, arguments=_as_text(call.arguments))
    return ToolCall(id=call.id, function=function)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
