"""Telling `agent()`. A call is one entry, from the reply that asks for it to its result.

A step belongs to the call whose number is in its id, which holds even when payloads are erased. In
a run of format 1, in which the loop was a graph, that is the number of its strand.
"""

import re
from collections.abc import Iterator
from typing import Any, Final

from plait.audit.story import remarks
from plait.audit.story.conversations import APPROVALS, MAILBOX, ConversationTeller
from plait.audit.story.entries import Entry, Line, as_text, dicts_in
from plait.audit.story.outline import Outline, Step
from plait.machine.rows import StepRow
from plait.protocol.events import Data, Event
from plait.protocol.names import outer_id
from plait.protocol.patches import Patch
from plait.protocol.shape import Shape

FIELDS: Final = frozenset({"prompt", "messages", "inbox", "setup", "turns", "bad_turns"})
OTHER_FIELDS: Final = frozenset({"files", "budget", "error", "unguarded", "spent", "call"})
OLD_FIELDS: Final = frozenset({"calls", "mistakes", "next", "verdict", "result", "passages"})

_CALL: Final = re.compile(r"~\d+-(\d+)(.*)")
_EDITED: Final = re.compile(r"\AA person changed the arguments to \{.*\}\.\n")
_SPOKEN: Final = ("prompt", "files", "messages", "inbox", "setup")
_RESULTS: Final = ("messages", "unguarded")
_OLD_ASIDES: Final = ("dispatch", "unanswered", "judge", "found", "confirmed")
_OLD_ENDINGS: Final = ("failed", "skipped", "expired")


def is_agent(shape: Shape) -> bool:
    nodes = shape["nodes"].keys()
    is_old = nodes >= {"inbox", "think", "dispatch"} and "bad_turns" in shape["reducers"]
    return is_old or "agent.loop" in nodes


class AgentTeller(ConversationTeller):
    def __init__(self, outline: Outline, name: str) -> None:
        super().__init__(outline, name)
        self._calls: dict[int, Entry] = {}  # of the last reply
        self._ids: dict[str, Entry] = {}
        self._error: str | None = None  # a chat logs it only when it changes

    def messages_in(self, values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for message in _split(values.get("messages"))[1]:
            yield message.get("content", ""), message
        if values.get("prompt") or [*dicts_in(values.get("files"))]:
            yield values.get("prompt") or "", values.get("files")
        for each in inbox if isinstance(inbox := values.get("inbox"), list) else ():
            yield (each.get("text", ""), each) if isinstance(each, dict) else (each, None)

    def rest_of(self, given: dict[str, Any]) -> dict[str, Any]:
        rest = {name: value for name, value in given.items() if name not in _SPOKEN}
        earlier = _split(given.get("messages"))[0]
        return rest | ({"messages": earlier} if earlier else {})

    def open(self, row: StepRow, arguments: Any) -> Step:
        if row.duty != "node":
            return super().open(row, arguments)
        if found := _CALL.search(row.id):
            return self._of_call(row, int(found[1]) - 1, arguments, is_aside=bool(found[2]))
        if strand := outer_id(row.id):
            is_aside = row.node in (*_OLD_ASIDES, *_OLD_ENDINGS, *APPROVALS)
            return self._of_call(row, int(strand.rpartition(".")[2]), None, is_aside=is_aside)
        if row.node == "think":
            self._calls, speaker = {}, (row.declared or "").rpartition(".")[0]
            return Step(self.outline.place(Entry("model", speaker or self.name, row.id)))
        if row.node == MAILBOX:
            return self.listen(row)
        if row.node == "shorten":
            return Step(self.outline.place(Entry("step", row.node, row.id)))
        if row.node == "budget":
            return super().open(row, None)
        return Step(Entry("step", row.node, row.id), "aside")

    def _of_call(self, row: StepRow, index: int, arguments: Any, *, is_aside: bool) -> Step:
        entry = self._calls.get(index) or self._calls.setdefault(index, Entry("call", "a tool"))
        entry.step = entry.step if is_aside and entry.step else row.id
        if is_aside and row.node not in APPROVALS:
            return Step(entry, "aside")
        if not is_aside and entry.arguments is None:  # the reply was erased
            entry.name = row.node
        if arguments is not None:
            entry.arguments = arguments
        return Step(self.outline.place(entry), "approval" if is_aside else "own")

    def succeed(self, row: StepRow, step: Step, event: Event, payload: Data) -> None:
        entry, patch = step.entry, payload.get("patch", [])
        written = {field: value for _, field, value in patch}
        if step.role == "mailbox":
            self.stop_listening()
        elif entry.kind == "model":
            self._reply(entry, written)
        elif step.role != "own":
            if row.node == "judge" and isinstance(call := written.get("call"), dict):
                entry.arguments = call.get("arguments")
            self.change(patch)
        elif row.node == "shorten" and entry.kind == "step":
            kept = f" to {len(written['messages'])} messages" if "messages" in written else ""
            self.outline.finish(entry, [Line(f"shortened the conversation{kept}", "quiet")])
        elif row.kind == "wait" or row.duty != "node":
            super().succeed(row, step, event, payload)
        else:
            ours = _RESULTS if row.declared else (*_RESULTS, *OLD_FIELDS)
            own = [each for each in patch if each[1] not in ours]
            self.outline.tell(entry, *remarks.changes(own))
            self.change(patch)
            if entry.state == "open" and "passages" not in written:  # which a later step words
                given = {"result": payload.get("result", written.get("result"))}
                super().succeed(row, step, event, given)

    def change(self, patch: Patch) -> None:
        added = (new for op, field, new in patch if op == "append" and field in _RESULTS)
        for message in (each for new in added for each in dicts_in(new)):
            entry = self._ids.pop(str(message.get("tool_call_id")), None)
            if entry is None or entry.state != "open":  # how it ended has been told
                continue
            text = _EDITED.sub("", str(message.get("content")))
            self.outline.attach(entry, message.get("files"))
            if message.get("is_error"):
                self.outline.finish(entry, [Line(as_text(text), "warn")], "dropped")
            else:
                self.outline.finish(entry, [remarks.result(text)])

    def stop(self) -> None:
        super().stop()
        self.drop(self._calls.values())

    def _reply(self, entry: Entry, written: dict[str, Any]) -> None:
        self._error = written.get("error", self._error)
        *_, reply = {}, *dicts_in(written.get("messages"))
        if reply.get("role") != "assistant":
            is_spent = written.get("spent") is not None
            said = Line("the budget is used up", "warn") if is_spent else Line("", kind="speech")
            return self.outline.finish(entry, [said])
        lines = [Line(f"the turn failed: {self._error}", "bad")] if self._error else []
        lines.append(Line(as_text(reply.get("content", "")), kind="speech"))
        self.outline.finish(entry, lines, "failed" if self._error else "done")
        self._ids = {}
        for index, call in enumerate(dicts_in(reply.get("tool_calls"))):
            asked = Entry("call", str(call.get("name")), arguments=call.get("arguments"))
            self._calls[index] = self._ids[str(call.get("id"))] = self.outline.place(asked)


def _split(messages: object) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """A history that a run was given, and the user's messages with which that ends."""
    found = [*dicts_in(messages)]
    cut = len(found)
    while cut and found[cut - 1].get("role") == "user":
        cut -= 1
    return found[:cut], found[cut:]
