"""A run's events, told one by one: what each step did, which edge was taken, and on whose word."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Final, assert_never

from plait.audit.natives import value_of
from plait.audit.wording import (
    WIDTH,
    by_text,
    node_text,
    patch_lines,
    span_text,
    time_text,
    value_text,
)
from plait.machine.restores import restore_cause
from plait.protocol import moves, records
from plait.protocol.events import Data, Event
from plait.protocol.names import CALL, END, flow_of, outer_id
from plait.protocol.seals import is_seal, key_id
from plait.protocol.shape import Shape
from plait.protocol.shares import DEFAULT_PRIORITY

_RESULTS: Final[dict[records.Result, tuple[str, str]]] = {
    "success": ("succeeded", "good"),
    "error": ("raised", "warn"),
    "timeout": ("timed out", "warn"),
    "lost": ("was lost with its worker", "warn"),
    "unstarted": ("did not start", "warn"),
    "retry": ("asked for another try", "warn"),
    "fail": ("failed", "bad"),
    "invalid": ("returned an invalid patch", "bad"),
    "yielded": ("gave way to a new message", "wait"),
    "interrupted": ("was interrupted", "wait"),
    "not_done": ("found that it had not happened", "warn"),
    "unknown": ("could not tell", "warn"),
}
_ORDERS: Final = {
    "pause": "paused",
    "resume": "resumed",
    "retry": "retried",
    "edit": "state edited",
    "erasure": "payloads erased",
}


@dataclass(slots=True)
class Note:
    text: str
    tone: str = "plain"
    step: str | None = None  # None if it is about the whole run
    details: list[str] = field(default_factory=list)
    opens: bool = False  # it is the heading of its step
    seq: int = 0
    time: float = 0.0

    @property
    def may_interleave(self) -> bool:
        """Strands and calls run side by side, so in log order a line has to name its step."""
        return any(mark in (self.step or "") for mark in (".", CALL))


class Narrator:
    def __init__(self, shape: Shape | None, width: int | None = WIDTH) -> None:
        self._width = width
        self._labels: dict[tuple[str, str], str] = {}
        if shape:
            self.use(shape)
        self._offered: set[str] = set()  # steps whose answer has yet to be checked
        self._flows: set[str] = set()  # open steps that are flows
        self._began: dict[tuple[str | None, int | None], float] = {}
        self._last_step: dict[str, str] = {}  # of each strand

    def use(self, shape: Shape) -> None:
        """Call it before telling an event that names a shape."""
        edges = (edge for edge in shape["edges"] if "label" in edge)
        self._labels = {(edge["source"], edge["edge"]): edge["label"] for edge in edges}

    def fork(self) -> "Narrator":
        """Another, which can go on from the same event."""
        other = copy(self)
        vars(other).update({name: copy(held) for name, held in vars(self).items()})
        return other

    def tell(self, event: Event) -> list[Note]:
        payload = event.payload
        if isinstance(record := event.record, records.Decision):
            lines = [line for move in record.moves for line in self._move(move, event, payload)]
        elif isinstance(record, records.Calls):
            lines = list(self._calls(record, payload))
        elif isinstance(record, records.Conversion):
            self._flows.add(record.step)
            lines = [*self._event(event, record, payload), *_converted(record)]
        else:
            lines = list(self._event(event, record, payload))
            for line in lines:
                line.step = event.step
                line.details += self._details(payload)
        if event.erased and lines:
            lines[0].text += " [erased]"
        for line in lines:
            line.seq, line.time = event.seq, event.time
        return lines

    def _event(self, event: Event, record: records.Record, payload: Data) -> Iterator[Note]:
        by = by_text(payload)
        if isinstance(record, records.Answer | records.Take) and record.unchecked and event.step:
            self._offered.add(event.step)
        match record:
            case records.Start():
                later = "" if record.at is None else f", to begin at {time_text(record.at)}"
                given = [["replace", *each] for each in payload.get("input", {}).items()]
                whose = f" for the tenant {record.tenant}" if record.tenant else ""
                if record.priority != DEFAULT_PRIORITY:
                    whose += f" with priority {record.priority}"
                yield Note(f"started{whose}{by}{later}", details=[*patch_lines(given, self._width)])
            case records.Claim():
                self._began[event.step, record.turn] = event.time
                yield Note(f"{_turn(event, record)} began on {event.actor}", "quiet")
            case records.Outcome():
                yield self._outcome(event, record, payload)
            case records.Question():
                if record.again:
                    yield Note("sent back", "warn", details=payload.get("problem", "").splitlines())
                elif not record.drain:
                    self._began[event.step, None] = event.time
                    unfit = payload.get("problem")
                    left_out = [f"an early signal was left out: {unfit}"] if unfit else []
                    yield Note(self._question(record, payload), "wait", details=left_out)
            case records.Answer():
                yield Note(f"answered{by}{self._took(event, None)}", "good")
            case records.Timeout():
                yield Note(f"its time was up{self._took(event, None)}", "wait")
            case records.Signal():
                yield Note(f"a signal came for {event.node}{self._key(payload)}{by}", "wait")
            case records.Pickup(signal, step):
                yield Note(f"the signal of event {signal} went to step {step}", "quiet")
            case records.Notice(step):
                yield Note(f"on_wait is to hear of {event.node}, at step {step}", "quiet")
            case records.Take(mailbox, count):
                self._took(event, None)
                yield Note(f"took {count} signal{'s' * (count != 1)} from {mailbox}", "good")
            case records.Child(run, status):
                yield Note(f"child run {run}: {status.replace('_', ' ')}")
            case records.Resolution():
                verdict = "it happened" if record.happened else "it did not happen"
                yield Note(f"resolved{by}: {verdict}", "good")
            case records.Stall():
                yield Note(f"stalled: {payload.get('reason', '')}".removesuffix(": "), "warn")
            case records.Migration():
                yield Note(f"moved to version {record.version}{by}", "wait")
            case records.Conversion():
                yield Note("converted from the layout of an earlier Plait", "wait")
            case records.RunFork(run, seq):
                yield Note(f"forked from run {run} after its event {seq}{by}", "wait")
            case records.Handover():
                yield Note(f"handed over to the log {record.to}{by}", "wait")
            case records.Arrival():
                how = "taken back into" if record.taken_back else "imported into"
                forced = ", forced without a handover" * record.forced
                yield Note(f"{how} the log {record.log}{by}{forced}", "warn" if forced else "wait")
            case records.Restore(clear=True):
                yield Note(f"the mark of the restore was cleared{by}", "wait")
            case records.Restore():
                keys = ", under other keys" * (record.mark == "diverged")
                text = f"marked after a restore{by}: what follows may have happened before{keys}"
                yield Note(text, "warn")
            case records.Seal(status):
                if is_seal(event):
                    key = key_id(bytes.fromhex(record.key))
                    yield Note(f"sealed as {status.replace('_', ' ')} with key {key}", "quiet")
            case records.Cancel():
                yield Note(f"cancelled{by}{', with undo' * record.undo}", "wait")
            case records.Pause() | records.Resume() | records.RunRetry():
                yield Note(_ORDERS[event.type] + by, "wait")
            case records.Edit() | records.Erasure():
                yield Note(_ORDERS[event.type] + by, "wait")
            case records.Decision() | records.Calls():
                pass  # it is told part by part
            case _:
                assert_never(record)

    def _calls(self, calls: records.Calls, payload: Data) -> Iterator[Note]:
        if count := calls.taken:
            left_out = [f"left out: {payload['problem']}"] if "problem" in payload else []
            text = f"took {count} signal{'s' * (count != 1)} from {calls.mailbox}"
            yield Note(text, "good", details=left_out)
        own = [each for each in payload.get("changes", ()) if isinstance(each, list)]
        if own:
            lines = [line for patch in own for line in patch_lines(patch, self._width)]
            yield Note("changed the state", "quiet", details=lines)
        for step in calls.abandon:
            yield Note("no longer awaited", "quiet", step)
        for call in calls.calls:
            yield Note(f"{call.node} ({call.kind})", "title", call.step, opens=True)
            arguments = payload.get("calls", {}).get(call.step, {}).get("arguments")
            if arguments and call.kind != "wait":  # a question is told when it opens
                yield Note(f"with {value_text(arguments, self._width)}", step=call.step)
        if calls.pause:
            yield Note(f"paused at the breakpoint before {calls.pause}", "wait")

    def _outcome(self, event: Event, outcome: records.Outcome, payload: Data) -> Note:
        if cause := restore_cause(outcome):
            return Note(f"{_turn(event, outcome)} was not started: {cause}", "warn")
        if event.step in self._offered and outcome.result == "success":
            self._offered.remove(event.step)
            left_out = [f"left out: {payload['problem']}"] if "problem" in payload else []
            return Note("accepted", "warn" if left_out else "good", details=left_out)
        if event.step in self._flows:  # it has turns, but no attempts
            if outcome.result == "success":
                self._flows.remove(event.step)
                return Note(f"{event.node} returned", "good")
            return Note(
                f"{event.node} raised", "bad", details=payload.get("error", "").splitlines()
            )
        text, tone = _RESULTS[outcome.result]
        if outcome.result == "invalid" and flow_of(event.step or ""):
            text = "returned an invalid result"
        if outcome.check and outcome.result == "success":
            text = "found that it had happened"
        text = f"{_turn(event, outcome)} {text}{self._took(event, outcome.turn)}"
        notes = {
            "late": outcome.late,
            "not applied: the step was closed": outcome.ignored,
            "a possible duplicate": outcome.duplicate,
            "it may still be running": outcome.lingers,
        }
        if said := [note for note, holds in notes.items() if holds]:
            text, tone = f"{text} ({'; '.join(said)})", "warn"
        return Note(text, tone, details=payload.get("error", "").splitlines())

    def _question(self, question: records.Question, payload: Data) -> str:
        text = "sleeping" if question.sleep else "listening" if question.mailbox else "waiting"
        if "question" in payload:
            text = f"asked {value_text(payload['question'], self._width)}"
        text += self._key(payload)
        if question.allow:
            text += f" of {' or '.join(question.allow)}"
        return text if question.deadline is None else f"{text} until {time_text(question.deadline)}"

    def _key(self, payload: Data) -> str:
        return (
            f" with the key {value_text(payload['key'], self._width)}" if "key" in payload else ""
        )

    def _move(self, move: moves.Move, event: Event, payload: Data) -> Iterator[Note]:
        match move:
            case moves.StepMove():
                strand = outer_id(move.step)
                if move.duty == "node":
                    if move.edge != "fork":
                        yield self._edge(strand, move.source, move.edge or "", move.node)
                    self._last_step[strand] = move.step
                if move.kind == "flow":
                    self._flows.add(move.step)
                yield Note(f"{move.node} ({move.kind})", "title", move.step, opens=True)
            case moves.CompleteMove():
                yield self._edge("", move.source, move.edge, END)
                yield Note("completed", "good")
            case moves.ArriveMove():
                yield self._edge(move.strand, move.source, move.edge, move.node)
                self._last_step.pop(move.strand, None)
            case moves.ForkMove():
                strands = "1 strand" if move.count == 1 else f"{move.count} strands"
                text = f"→ {strands} at {', '.join(move.to)}, to join at {node_text(move.join)}"
                yield Note(text, "quiet", self._last_step.pop(move.strand, None))
            case moves.JoinMove():
                yield Note("the strands joined" if move.abandon is None else "the first strand won")
            case moves.AgainMove():
                when = f" in {span_text(move.at - event.time)}" if move.at > event.time else ""
                yield Note(
                    ("ask reconcile" if move.check else "try again") + when, "quiet", move.of
                )
            case moves.DoubtMove():
                yield Note("in doubt: nobody can say whether it happened", "warn", move.of)
            case moves.DivertMove() | moves.CloseMove():
                yield Note("given up", "quiet", move.of)
            case moves.FailMove():
                error = payload.get("errors", {}).get(move.of or "run", "")
                yield Note("failed", "bad", details=error.splitlines())
            case moves.PauseMove():
                yield Note(f"paused at the breakpoint before {move.node}", "wait")
            case moves.UnwoundMove():
                yield (
                    Note("an undo failed", "bad") if move.undo_failed else Note("wound up", "quiet")
                )
            case _:
                assert_never(move)

    def _edge(self, strand: str, source: str | None, edge: str, to: str) -> Note:
        return Note(self.edge_text(source, edge, to), "quiet", self._last_step.get(strand))

    def edge_text(self, source: str | None, edge: str, to: str) -> str:
        why = (
            f"edge {edge}"
            if edge.isdecimal()
            else "after the join"
            if edge == "join"
            else f"on {edge}"
        )
        if label := self._labels.get((source or "", edge)):
            why += f": {label}"
        elif edge.isdecimal() and edge != "1":
            why += ": otherwise"
        return f"→ {node_text(to)}" if why == "edge 1" else f"→ {node_text(to)}  ({why})"

    def _took(self, event: Event, turn: int | None) -> str:
        began = self._began.pop((event.step, turn), None)
        return "" if began is None else f" after {span_text(event.time - began)}"

    def _result(self, result: Any) -> Any:
        """An adapter logs a result in its framework's own form, which only a full trace has."""
        if not (self._width and isinstance(result, dict)):
            return result
        return value_of(result) if "$native" in result else result

    def _details(self, payload: Data) -> Iterator[str]:
        yield from patch_lines(payload.get("patch", []), self._width)
        if "value" in payload:
            yield value_text(payload["value"], self._width)
        if "result" in payload:
            yield f"result: {value_text(self._result(payload['result']), self._width)}"
        if "streamed" in payload:
            yield f"streamed, incomplete: {value_text(payload['streamed'], self._width)}"
        for name, fact in payload.get("facts", {}).items():
            if name == "calls" and self._width:
                continue  # a model's whole requests
            if name == "sources" and isinstance(fact, list):
                fact = [
                    each.get("source", each) if isinstance(each, dict) else each for each in fact
                ]
            yield f"{name}: {value_text(fact, self._width and 2 * self._width)}"


def _converted(conversion: records.Conversion) -> Iterator[Note]:
    yield Note(f"{conversion.node} (flow)", "title", conversion.step, opens=True)
    for call in conversion.calls:
        if call.was:
            yield Note(f"{call.node} ({call.kind})", "title", call.step, opens=True)
            yield Note(f"was step {call.was}", "quiet", call.step)


def _turn(event: Event, turn: records.Claim | records.Outcome) -> str:
    return "reconcile" if turn.check else f"attempt {event.attempt}"
