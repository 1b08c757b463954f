"""A run's events, told one by one: what each step did, which edge was taken, and on whose word."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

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
from plait.protocol.events import Data, Event
from plait.protocol.names import END, outer_id
from plait.protocol.seals import is_seal, key_id
from plait.protocol.shape import Shape

_RESULTS: Final = {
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
    "cancel": "cancelled",
    "pause": "paused",
    "resume": "resumed",
    "retry": "retried",
    "edit": "state edited",
    "erasure": "payloads erased",
}


@dataclass(slots=True)
class Line:
    text: str
    tone: str = "plain"
    step: str | None = None  # None if it is about the whole run
    details: list[str] = field(default_factory=list)
    opens: bool = False  # it is the heading of its step
    seq: int = 0
    time: float = 0.0


class Narrator:
    def __init__(self, shape: Shape | None, width: int | None = WIDTH) -> None:
        self._width = width
        self._labels: dict[tuple[str, str], str] = {}
        if shape:
            self.use(shape)
        self._offered: set[str] = set()  # steps whose answer has yet to be checked
        self._began: dict[tuple[str | None, int | None], float] = {}
        self._last_step: dict[str, str] = {}  # of each strand

    def use(self, shape: Shape) -> None:
        """Call it before telling an event that names a shape."""
        edges = (edge for edge in shape["edges"] if "label" in edge)
        self._labels = {(edge["source"], edge["edge"]): edge["label"] for edge in edges}

    def tell(self, event: Event) -> list[Line]:
        payload = event.payload
        if event.type == "decision":
            lines = [
                line for move in event.data["moves"] for line in self._move(move, event, payload)
            ]
        else:
            lines = list(self._event(event, payload))
            for line in lines:
                line.step = event.step
                line.details += self._details(payload)
        if event.erased and lines:
            lines[0].text += " [erased]"
        for line in lines:
            line.seq, line.time = event.seq, event.time
        return lines

    def _event(self, event: Event, payload: Data) -> Iterator[Line]:
        data, by = event.data, by_text(payload)
        if "unchecked" in data and event.step:
            self._offered.add(event.step)
        match event.type:
            case "start":
                later = f", to begin at {time_text(data['at'])}" if "at" in data else ""
                given = [["replace", *each] for each in payload.get("input", {}).items()]
                yield Line(f"started{by}{later}", details=[*patch_lines(given, self._width)])
            case "claim":
                self._began[event.step, data["turn"]] = event.time
                yield Line(f"{_turn(event)} began on {event.actor}", "quiet")
            case "outcome":
                yield self._outcome(event, payload)
            case "question" if "again" in data:
                yield Line("sent back", "warn", details=payload.get("problem", "").splitlines())
            case "question" if "drain" not in data:
                self._began[event.step, None] = event.time
                yield Line(self._question(data, payload), "wait")
            case "answer":
                yield Line(f"answered{by}{self._took(event, None)}", "good")
            case "timeout":
                yield Line(f"its time was up{self._took(event, None)}", "wait")
            case "signal":
                yield Line(f"a signal came for {event.node}{by}", "wait")
            case "take":
                self._took(event, None)
                count = data["count"]
                yield Line(
                    f"took {count} signal{'s' * (count != 1)} from {data['mailbox']}", "good"
                )
            case "child":
                yield Line(f"child run {data['run']}: {data['status'].replace('_', ' ')}")
            case "resolution":
                verdict = "it happened" if data["happened"] else "it did not happen"
                yield Line(f"resolved{by}: {verdict}", "good")
            case "stall":
                yield Line(f"stalled: {payload.get('reason', '')}".removesuffix(": "), "warn")
            case "migration":
                yield Line(f"moved to version {data['version']}{by}", "wait")
            case "fork":
                yield Line(
                    f"forked from run {data['run']} after its event {data['seq']}{by}", "wait"
                )
            case "handover":
                yield Line(f"handed over to the log {data['to']}{by}", "wait")
            case "arrival":
                how = "taken back into" if "taken_back" in data else "imported into"
                forced = ", forced without a handover" * ("forced" in data)
                yield Line(f"{how} the log {data['log']}{by}{forced}", "warn" if forced else "wait")
            case "restore" if "clear" in data:
                yield Line(f"the mark of the restore was cleared{by}", "wait")
            case "restore":
                keys = ", under other keys" * (data["mark"] == "diverged")
                text = f"marked after a restore{by}: what follows may have happened before{keys}"
                yield Line(text, "warn")
            case "seal" if is_seal(event):
                key = key_id(bytes.fromhex(data["key"]))
                yield Line(f"sealed as {data['status'].replace('_', ' ')} with key {key}", "quiet")
            case order if order in _ORDERS:
                yield Line(f"{_ORDERS[order]}{by}{', with undo' * ('undo' in data)}", "wait")

    def _outcome(self, event: Event, payload: Data) -> Line:
        data = event.data
        if cause := restore_cause(data):
            return Line(f"{_turn(event)} was not started: {cause}", "warn")
        if event.step in self._offered and data["result"] == "success":
            self._offered.remove(event.step)
            left_out = [f"left out: {payload['problem']}"] if "problem" in payload else []
            return Line("accepted", "warn" if left_out else "good", details=left_out)
        text, tone = _RESULTS[data["result"]]
        if "check" in data and data["result"] == "success":
            text = "found that it had happened"
        text = f"{_turn(event)} {text}{self._took(event, data['turn'])}"
        notes = {
            "late": "late",
            "ignored": "not applied: the step was closed",
            "duplicate": "a possible duplicate",
            "lingers": "it may still be running",
        }
        if said := [note for mark, note in notes.items() if mark in data]:
            text, tone = f"{text} ({'; '.join(said)})", "warn"
        return Line(text, tone, details=payload.get("error", "").splitlines())

    def _question(self, data: Data, payload: Data) -> str:
        text = "sleeping" if "sleep" in data else "listening" if "mailbox" in data else "waiting"
        if "question" in payload:
            text = f"asked {value_text(payload['question'], self._width)}"
        if "allow" in data:
            text += f" of {' or '.join(data['allow'])}"
        return text + (f" until {time_text(data['deadline'])}" if "deadline" in data else "")

    def _move(self, move: Data, event: Event, payload: Data) -> Iterator[Line]:
        about, errors = move.get("of"), payload.get("errors", {})
        match move["do"]:
            case "step":
                strand = outer_id(move["step"])
                if "duty" not in move:
                    if move["edge"] != "fork":
                        yield self._edge(strand, move, move["node"])
                    self._last_step[strand] = move["step"]
                yield Line(f"{move['node']} ({move['kind']})", "title", move["step"], opens=True)
            case "complete":
                yield self._edge("", move, END)
                yield Line("completed", "good")
            case "arrive":
                yield self._edge(move["strand"], move, move["node"])
                self._last_step.pop(move["strand"], None)
            case "fork":
                to = ", ".join(move["to"])
                strands = "1 strand" if move["count"] == 1 else f"{move['count']} strands"
                text = f"→ {strands} at {to}, to join at {node_text(move['join'])}"
                yield Line(text, "quiet", self._last_step.pop(move["strand"], None))
            case "join":
                yield Line("the first strand won" if "abandon" in move else "the strands joined")
            case "again":
                wait = move["at"] - event.time
                when = f" in {span_text(wait)}" if wait > 0 else ""
                yield Line(
                    f"{'ask reconcile' if 'check' in move else 'try again'}{when}", "quiet", about
                )
            case "doubt":
                yield Line("in doubt: nobody can say whether it happened", "warn", about)
            case "divert" | "close":
                yield Line("given up", "quiet", about)
            case "fail":
                yield Line("failed", "bad", details=errors.get(about or "run", "").splitlines())
            case "pause":
                yield Line(f"paused at the breakpoint before {move['node']}", "wait")
            case "unwound":
                failed = "undo_failed" in move
                yield Line("an undo failed", "bad") if failed else Line("wound up", "quiet")

    def _edge(self, strand: str, move: Data, to: str) -> Line:
        edge, source = move["edge"], move.get("from", "")
        why = (
            f"edge {edge}"
            if edge.isdecimal()
            else "after the join"
            if edge == "join"
            else f"on {edge}"
        )
        if label := self._labels.get((source, edge)):
            why += f": {label}"
        elif edge.isdecimal() and edge != "1":
            why += ": otherwise"
        text = f"→ {node_text(to)}" if why == "edge 1" else f"→ {node_text(to)}  ({why})"
        return Line(text, "quiet", self._last_step.get(strand))

    def _took(self, event: Event, turn: int | None) -> str:
        began = self._began.pop((event.step, turn), None)
        return "" if began is None else f" after {span_text(event.time - began)}"

    def _details(self, payload: Data) -> Iterator[str]:
        yield from patch_lines(payload.get("patch", []), self._width)
        if "value" in payload:
            yield value_text(payload["value"], self._width)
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


def _turn(event: Event) -> str:
    return "reconcile" if "check" in event.data else f"attempt {event.attempt}"
