"""Telling an adopted agent. Its steps are matched with a reply's calls by name and arguments."""

from collections.abc import Iterator
from typing import Any, Final

from plait.audit.natives import asks_again, plain, raised_in, replied, spoken_in, value_of, written
from plait.audit.story import remarks
from plait.audit.story.conversations import APPROVALS, MAILBOX, ConversationTeller
from plait.audit.story.entries import Entry, Line, as_text, dicts_in
from plait.audit.story.outline import Outline, Step
from plait.machine.rows import StepRow
from plait.protocol.events import Data, Event
from plait.protocol.model_requests import calls_in
from plait.protocol.names import flow_of
from plait.protocol.shape import Shape

FIELDS: Final = frozenset({"input", "output", "answer", "thread", "recorded"})


def is_adopted(shape: Shape) -> bool:
    return "turn" in shape["nodes"] and shape["reducers"].keys() >= FIELDS


class AdoptedTeller(ConversationTeller):
    def __init__(self, outline: Outline, name: str) -> None:
        super().__init__(outline, name)
        self._calls: list[Entry] = []  # that replies of this turn have asked for
        self._steps: dict[Entry, Step] = {}  # the last of each of those
        self._replies: dict[str, str] = {}  # their texts, by their keys
        self._said = ""

    def messages_in(self, values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        if (given := values.get("input")) is not None:
            yield spoken_in(given) or as_text(plain(given)), given

    def rest_of(self, given: dict[str, Any]) -> dict[str, Any]:
        return {}

    def open(self, row: StepRow, arguments: Any) -> Step:
        if row.duty != "node":
            return super().open(row, arguments)
        if not flow_of(row.id):
            is_turn = row.node != MAILBOX
            return Step(Entry("step", row.node, row.id), "aside") if is_turn else self.listen(row)
        match row.kind, arguments:
            case "model", _:
                name = self.name if row.node == "model" else row.node
                return Step(self.outline.place(Entry("model", name, row.id)))
            case "wait", {"tool": str(tool), "arguments": given} if row.node in APPROVALS:
                return self._of_call(row, tool, given, is_approval=True)
            case "wait", _:
                return super().open(row, arguments)
        return self._of_call(row, row.node, arguments, is_approval=False)

    def _of_call(self, row: StepRow, name: str, arguments: Any, *, is_approval: bool) -> Step:
        def misfit(entry: Entry) -> tuple[bool, bool]:
            """A call whose arguments a person has edited has had a step before."""
            return entry.arguments != (arguments or {}), entry not in self._steps

        free = [each for each in self._unsettled() if each.name == name]
        if (entry := min(free, key=misfit, default=None)) is None:
            self._calls.append(entry := Entry("call", name))
        entry.step, entry.arguments = row.id, arguments or entry.arguments
        self._steps[entry] = Step(self.outline.place(entry), "approval" if is_approval else "own")
        return self._steps[entry]

    def _unsettled(self) -> list[Entry]:
        """The calls that have neither ended nor a step under way."""
        self._calls = [each for each in self._calls if each.state in ("open", "doubt")]
        return [e for e in self._calls if e not in self._steps or self._steps[e].is_over]

    def succeed(self, row: StepRow, step: Step, event: Event, payload: Data) -> None:
        entry, result = step.entry, payload.get("result")
        if step.role == "mailbox":
            self.stop_listening()
        elif row.kind == "flow":
            self._conclude({field: value for _, field, value in payload.get("patch", ())})
        elif step.role == "approval":
            pass
        elif row.kind == "wait" or row.duty != "node":
            super().succeed(row, step, event, payload)
        elif asks_again(result):
            self.outline.tell(entry, Line("stopped to ask a question", "wait"))
        elif (error := raised_in(result)) is not None:
            self.outline.finish(entry, [Line(f"raised: {as_text(error)}", "warn")], "failed")
        else:
            self._hear_results(payload)
            self._tell_result(row, entry, result)

    def _tell_result(self, row: StepRow, entry: Entry, result: Any) -> None:
        said, writes = replied(result, row.kind), written(result)
        if said and said.key in self._replies:  # middleware has passed it on, or rewritten it
            said = said._replace(calls=[]) if said.text != self._replies[said.key] else None
            writes = writes and [each for each in writes if each[1] != "messages"]
        lines = [*remarks.changes([w for w in writes or () if not said or w[1] != "messages"])]
        if said:
            self._said = said.text
            entry.kind = "model" if entry.arguments is None else entry.kind
            self._replies |= {said.key: said.text} if said.key else {}
            lines.append(Line(as_text(said.text), kind="speech"))
            if said.is_inner:
                callers = [each.name for each in self._unsettled() if not each.is_inner]
                entry.is_inner, entry.name = True, callers[0] if len(callers) == 1 else "sub-agent"
        elif writes is None and (value := value_of(result)) is not None:
            lines.append(remarks.result(value))
        self.outline.attach(entry, result)
        nothing = Line("", kind="speech") if entry.kind == "model" else Line("done", "quiet")
        self.outline.finish(entry, lines or [nothing])
        for name, arguments in said.calls if said else ():
            asked = Entry("call", name, arguments=arguments, is_inner=entry.is_inner)
            self._calls.append(self.outline.place(asked))

    def _hear_results(self, payload: Data) -> None:
        """A handoff, a sub-agent or a mistaken call has no step. A request has its result."""
        for call in calls_in(payload):
            asked: dict[Any, dict[str, Any]] = {}
            results: list[dict[str, Any]] = []
            for message in dicts_in(call["request"]["messages"]):
                if message.get("role") == "assistant":
                    asked, results = {c["id"]: c for c in message.get("tool_calls", ())}, []
                elif message.get("tool_call_id") in asked:
                    results.append(message)
            for message in results if self._unsettled() else ():
                self._tell_told(asked[message["tool_call_id"]], message)

    def _tell_told(self, call: dict[str, Any], message: dict[str, Any]) -> None:
        for entry in self._unsettled():
            if (entry.name, entry.arguments) == (call["name"], call["arguments"]):
                if message.get("is_error") or entry in self._steps:
                    line = Line(as_text(message["content"]), "warn")
                    return self.outline.finish(entry, [line], "dropped")
                return self.outline.finish(entry, [remarks.result(message["content"])])
        return None

    def _conclude(self, ending: dict[str, Any]) -> None:
        """The turn's answer has the last word, since a guardrail may have changed the reply."""
        for entry in self._unsettled():
            entry.state = "done"  # such as the call that gives the output
        answer, output = ending.get("answer"), ending.get("output")
        if answer is None and output is not None:
            self.outline.finish(Entry("step", "output"), [remarks.result(plain(output))])
        elif answer and answer != self._said:
            self.outline.finish(Entry("model", self.name), [Line(as_text(answer), kind="speech")])
        self._calls, self._steps, self._replies, self._said = [], {}, {}, ""

    def stop(self) -> None:
        super().stop()
        self.drop(self._calls)
