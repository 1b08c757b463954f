"""Plait's promises, checked over one run's events.

It keeps its own books and reads the stored fields itself, so that a fault in a guard or in the
protocol's types shows here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from plait.protocol.events import Data, Event

_CONTROL: Final = ("cancel", "pause", "resume", "retry", "resolution", "edit", "migration", "fork")
_MAY_HAVE_ACTED: Final = ("error", "timeout", "lost", "invalid")


@dataclass(slots=True)
class _Step:
    duty: str
    turn: int = 1
    claimed: int = 0  # the last turn that was
    effects: dict[int, str] = field(default_factory=dict)  # of attempts not known to be harmless
    last_alive: float = 0.0  # when such an attempt was last heard of
    checked: float | None = None  # when the last check that found nothing began
    check_began: float = 0.0
    asked: bool = False
    deadline: float | None = None
    unaccounted: bool = False  # it may have run in the time that a restore lost
    diverged: bool = False  # and then under another key


class Promises:
    def __init__(self) -> None:
        self._steps: dict[str, _Step] = {}
        self._closed: set[str] = set()
        self._given_up: set[str] = set()  # a retry may have a flow make such a call again
        self._decisions = self._control = 0
        self._ended = self._paused = self._undone = self._marked = False
        self._mail: dict[str, int] = {}
        self._kept: set[int] = set()

    def broken_by(self, event: Event) -> Iterator[str]:
        step = self._steps.get(event.step or "")
        if event.type in _CONTROL:
            self._control = event.seq
        match event.type:
            case "decision":
                yield from self._decision(event)
            case "calls":
                yield from self._calls(event, step)
            case "claim":
                yield from self._claim(event, step)
            case "outcome":
                yield from self._outcome(event, step)
            case "question" | "answer" | "timeout" | "take":
                yield from self._wait(event, step)
            case "pickup" if event.data["signal"] not in self._kept:
                yield f"step {event.data['step']} took a signal that was not kept, or was taken"
            case "pickup":
                self._kept.remove(event.data["signal"])
            case "resolution" if step is None or not step.effects:
                yield "a step that was not in doubt was resolved"
            case "resolution" if step:
                step.effects.clear()
                step.unaccounted = step.diverged = False
                if event.data["happened"]:
                    self._close(event.step)
            case _:
                self._note(event)

    def _note(self, event: Event) -> None:
        match event.type:
            case "signal" if "keyed" in event.data:
                self._kept.add(event.seq)
            case "signal":
                self._mail[event.node or ""] = self._mail.get(event.node or "", 0) + 1
            case "cancel":
                self._ended = self._undone = True
                self._paused = False
            case "pause" | "resume":
                self._paused = event.type == "pause"
            case "retry":
                self._ended = self._undone
            case "migration":
                rename = event.data["rename"]
                self._mail = {rename.get(name, name): n for name, n in self._mail.items()}
            case "conversion":
                old, self._steps = self._steps, {event.data["step"]: _Step("node")}
                self._steps |= {id: step for id, step in old.items() if step.duty != "node"}
                adopted = (call for call in event.data.get("calls", ()) if call.get("was") in old)
                self._steps |= {call["step"]: old[call["was"]] for call in adopted}
            case "restore":
                self._marked = "clear" not in event.data
                for step in self._steps.values():
                    step.unaccounted, step.diverged = self._marked, step.diverged and self._marked
            case "fork":
                self._ended = self._paused = self._marked = False
                self._steps = {id: _Step(s.duty, s.turn + 1) for id, s in self._steps.items()}

    def _decision(self, event: Event) -> Iterator[str]:
        data = event.data
        self._decisions += 1
        if data["number"] != self._decisions:
            yield f"decision {data['number']} stands where decision {self._decisions} should"
        if data["read"] < self._control:
            yield f"a decision was made without reading event {self._control}, which overrules it"
        for move in data["moves"]:
            yield from self._move(move)

    def _move(self, move: Data) -> Iterator[str]:
        step = self._steps.get(move.get("of", ""))
        match move["do"]:
            case "step":
                if move["step"] in self._steps or move["step"] in self._closed:
                    yield f"step {move['step']} was scheduled twice"
                self._steps[move["step"]] = _Step(
                    move.get("duty", "node"), unaccounted=self._marked
                )
            case "again" if step:
                step.turn, step.asked = step.turn + 1, False
                if "not_done" in move:
                    if step.checked is None or step.checked < step.last_alive + move["grace"]:
                        yield f"NOT_DONE was believed of step {move['of']} within its grace"
                    step.effects.clear()
            case "fail" | "complete":
                self._undone |= "undo" in move or move["do"] == "complete"
                self._ended, self._paused = True, False
                if step:
                    step.effects.clear()
            case "pause":
                self._paused = not self._ended
            case "divert" | "close":
                self._close(move["of"])
                self._given_up.add(move["of"])

    def _calls(self, event: Event, flow: _Step | None) -> Iterator[str]:
        if flow is None:
            yield f"step {event.step} made calls after it had closed, or before it was scheduled"
        if self._paused or self._ended:
            yield f"step {event.step} made calls although its run had been stopped"
        if mailbox := event.data.get("mailbox"):
            self._mail[mailbox] = self._mail.get(mailbox, 0) - event.data["taken"]
            if self._mail[mailbox] < 0:
                yield f"step {event.step} took more signals than had been sent"
        for call in event.data.get("calls", ()):
            id, again = call["step"], call["step"] in self._given_up and "turn" in call
            if id in self._steps or (id in self._closed and not again):
                yield f"step {id} was scheduled twice"
            self._given_up.discard(id)
            self._steps[id] = _Step("node", call.get("turn", 1), unaccounted=self._marked)
        if "pause" in event.data:
            self._paused, self._control = True, event.seq

    def _claim(self, event: Event, step: _Step | None) -> Iterator[str]:
        if step is None:
            yield f"step {event.step} was claimed after it had closed, or before it was scheduled"
            return
        if event.data["turn"] != step.turn or step.claimed == step.turn:
            yield f"turn {event.data['turn']} of step {event.step} was claimed twice or unasked"
        step.claimed = event.data["turn"]
        if "check" in event.data:
            step.check_began, step.checked = event.time, None
            return
        if step.duty != "hook" and (self._paused or (self._ended and step.duty == "node")):
            yield f"step {event.step} was claimed although its run had been stopped"
        if "once" in step.effects.values():
            yield f"the tool of step {event.step} was repeated on a guess"
        if event.data["effect"] != "none":
            if step.unaccounted or step.diverged:
                yield f"the tool of step {event.step} may have been repeated after a restore"
            step.effects[event.attempt or 0] = event.data["effect"]

    def _outcome(self, event: Event, step: _Step | None) -> Iterator[str]:
        result = event.data["result"]
        if "ignored" in event.data:
            return
        if step is None:
            yield f"an outcome was applied to step {event.step}, which was not open"
        elif result == "success":
            self._close(event.step)
        elif "check" in event.data:
            if result == "not_done" and "late" not in event.data:
                step.checked = step.check_began
        elif result not in _MAY_HAVE_ACTED:
            step.effects.pop(event.attempt or 0, None)
        elif "restored" in event.data:
            step.effects[event.attempt or 0] = event.data["effect"]
            step.last_alive, step.unaccounted = event.time, False
            step.diverged = "diverged" in event.data
        elif event.attempt in step.effects:
            step.last_alive = event.time
            step.unaccounted &= "late" in event.data

    def _wait(self, event: Event, step: _Step | None) -> Iterator[str]:
        if step is None or step.asked == (event.type == "question"):
            yield f"step {event.step} was not waiting for this {event.type}"
            return
        step.asked = event.type == "question"
        overdue = step.deadline is not None and event.time >= step.deadline
        if event.type == "question":
            step.deadline = event.data.get("deadline")
        elif overdue != (event.type == "timeout"):
            yield f"the {event.type} of step {event.step} is on the wrong side of its deadline"
        if event.type == "take":
            left = self._mail.get(event.data["mailbox"], 0) - event.data["count"]
            self._mail[event.data["mailbox"]] = left
            if left < 0:
                yield f"step {event.step} took a signal that had not been sent, or had been taken"
        if "unchecked" in event.data:
            step.turn += 1
        elif event.type in ("answer", "take"):
            self._close(event.step)

    def _close(self, step: str | None) -> None:
        self._steps.pop(step or "", None)
        self._closed.add(step or "")
