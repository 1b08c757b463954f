"""The lines about questions, answers, changes and what a step has recorded."""

from collections.abc import Iterator
from typing import Any, Final

from plait.audit.story.entries import LONGEST, Line, as_text, dicts_in, named, spelt
from plait.audit.wording import OPERATORS, by_text, time_text
from plait.protocol.events import Data
from plait.protocol.patches import Patch
from plait.protocol.records import Question

_TOLD_ELSEWHERE: Final = ("model", "usage", "calls", "guardrails", "raised")
_MESSAGES: Final = {"user": "the message", "tool": "a result", "assistant": "the reply"}


def changes(patch: Patch) -> Iterator[Line]:
    for op, field, value in patch:
        change = "removed" if op == "remove" else f"{OPERATORS[op]} {spelt(value)}"
        yield Line(f"{field} {change}", kind="change")


def result(value: Any) -> Line:
    return Line(spelt(value) if value == "" else as_text(value), kind="result")


def recorded(facts: Data) -> Iterator[Line]:
    passed: dict[str, None] = {}
    for each in dicts_in(facts.get("guardrails")):
        name, verdict = str(each.get("guardrail")), each.get("verdict")
        if verdict == "passed":
            passed[name] = None
        else:
            what = _MESSAGES.get(str(each.get("on")), "a message")
            yield Line(f"the guardrail {name} {verdict} {what}", "warn")
    if passed:
        yield Line(f"passed by the guardrail{'s' * (len(passed) > 1)} {', '.join(passed)}", "quiet")
    for call in dicts_in(facts.get("calls")):
        match call:  # the next was a fallback, or a shorter history
            case {"request": {"model": model}, "error": error} if call is not facts["calls"][-1]:
                yield Line(f"a request to {model} failed: {as_text(error)}", "warn")
    for name, fact in facts.items():
        if name == "sources" and isinstance(fact, list):
            fact = [each.get("source", each) if isinstance(each, dict) else each for each in fact]
        if name not in _TOLD_ELSEWHERE:
            yield Line(f"{name}: {spelt(fact, LONGEST // 10)}", "quiet", "change")


def awaited(question: Question, payload: Data, what: str) -> Line:
    key = f" with the key {spelt(payload['key'])}" if "key" in payload else ""
    whom = f" from {' or '.join(question.allow)}" if question.allow else ""
    until = "" if question.deadline is None else f" until {time_text(question.deadline)}"
    return Line(
        f"sleeps{until}" if question.sleep else f"waits for {what}{key}{whom}{until}", "wait"
    )


def answer_in(payload: Data) -> Any:
    """A flow's question logs the value, and a graph's the change that it makes."""
    match payload:
        case {"value": value} | {"patch": [[_, _, value]]}:
            return value
    return None


def answered(payload: Data, after: str) -> Line:
    value = "" if (answer := answer_in(payload)) is None else f" {spelt(answer)}"
    return Line(f"answered{value}{by_text(payload)}{after}", "good")


def approves(answer: Any) -> bool:
    return (answer.get("approve") if isinstance(answer, dict) else answer) is True


def verdict(payload: Data, shown: Any, after: str) -> Line:
    """`shown` are the arguments that the approver was asked about."""
    answer, by = answer_in(payload), by_text(payload) + after
    said = answer if isinstance(answer, dict) else {}
    reason = said.get("reason")
    why = f": {as_text(reason)}" if reason and reason != payload.get("reason") else ""
    if not approves(answer):
        return Line(f"rejected{by}{why}", "warn")
    if isinstance(edit := said.get("arguments"), dict) and edit != shown:
        edits = "; ".join(_edits(shown if isinstance(shown, dict) else {}, edit))
        return Line(f"edited and approved{by}{why}: {edits}", "wait")
    return Line(f"approved{by}{why}", "good")


def _edits(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name in old | new:
        if name not in new:
            yield f"{named(name)}={spelt(old[name], None)} was left out"
        elif name not in old:
            yield f"{named(name)}={spelt(new[name], None)} was added"
        elif old[name] != new[name]:
            yield f"{named(name)} from {spelt(old[name], None)} to {spelt(new[name], None)}"
