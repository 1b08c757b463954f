"""What has become of a question, or of a message. Every word of it is read from the log."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Final

from plait.client import Client
from plait.client.session import session_of
from plait.machine.rows import RunRow, StepRow
from plait.protocol import records
from plait.protocol.events import Event
from plait.store.fold_cache import LATEST
from plait.web.console.forms import in_words
from plait.web.console.replies import Outcome, State
from plait.web.console.values import phrase

PAUSED: Final = "This run is paused. You can answer now, and it goes on when it is resumed."
_PATIENCE: Final = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)  # seconds between looks
# The step of an agent's approval, as `agents/loop/plan.py` names it.
_APPROVAL: Final = re.compile(r"(.+~\d+-\d+(?:edit\d+)?)(?:approval|escalation)")


@dataclass(frozen=True)
class Place:
    """Where in the log a form stands."""

    run: str
    step: str  # empty for a message, which no step may be waiting for
    since: int = 0  # the last event that the form knew of
    asked: int = 0  # the event that has its question
    once: str = ""  # the id of what it has sent, if it has


async def settled(look: Callable[[], Awaitable[Outcome]]) -> Outcome:
    """A check is usually quick, so it is given a moment."""
    for pause in _PATIENCE:
        if (outcome := await look()).state != "checking":
            return outcome
        await asyncio.sleep(pause)
    return await look()


async def rows_of(client: Client, run: str, step: str) -> tuple[RunRow, StepRow | None]:
    """Copies, from one moment, since a fold moves on."""
    fold = await session_of(client).connection.cache.fold(run, LATEST)
    rows = fold.rows.copy(step := fold.current_id(step))
    return rows.run, rows.steps.get(step)


async def events_of(client: Client, run: RunRow, since: int) -> AsyncGenerator[Event, None]:
    """Only as far as the row that was read, so that the two agree."""
    if since < run.seq:
        async for event in session_of(client).store.events(run.id, since):
            yield event
            if event.seq == run.seq:
                return


def stopped(run: RunRow) -> str:
    """A sentence to add, if the run is not going on."""
    if run.end == "failed":
        return " The run has failed."
    if run.end == "cancelled":
        return " The run has been cancelled."
    return " The run is paused, and goes on when it is resumed." if run.status == "paused" else ""


@dataclass
class _Trail:
    """Follows one step through the events."""

    step: str
    once: str
    answer: Event | None = None  # unless it has been sent back
    accepted: bool = False
    problem: str | None = None  # with which this form's was sent back
    ending: str = ""
    edit: str = ""  # the step in which an agent checks edited arguments
    checked: dict[str, Any] | None = None  # what that has found

    @property
    def is_own(self) -> bool:
        return bool(self.answer and self.once and self.answer.payload.get("id") == self.once)

    @property
    def is_over(self) -> bool:
        return bool(self.ending) or (self.accepted and (not self.edit or self.checked is not None))

    def note(self, event: Event) -> None:
        record = event.record
        if isinstance(record, records.Conversion):
            self.step = next((it.step for it in record.calls if it.was == self.step), self.step)
        elif not self.step:
            self._note_mail(event)
        elif event.step == self.step:
            self._note_own(event)
        elif event.step == self.edit and getattr(record, "result", None) == "success":
            self.checked = event.payload.get("result") or {}

    def _note_mail(self, event: Event) -> None:
        if self.answer is None:
            if isinstance(event.record, records.Signal) and event.payload.get("id") == self.once:
                self.answer = event
        elif isinstance(event.record, records.Take) and event.step:  # in the signal's own commit
            self.step, self.accepted = event.step, not event.record.unchecked
        else:
            self.accepted = True  # into its mailbox

    def _note_own(self, event: Event) -> None:
        match event.record:
            case records.Answer(unchecked=unchecked):
                self.answer, self.accepted = event, not unchecked
                if _edits(_value(event)) is not None and (key := _APPROVAL.fullmatch(self.step)):
                    self.edit = f"{key[1]}edit"
            case records.Question(again=True):
                if self.is_own:
                    self.problem = event.payload.get("problem", "")
                self.answer, self.edit = None, ""
            case records.Outcome(result="success"):
                self.accepted = True
            case records.Timeout():
                self.ending = "Nobody answered in time, so this has closed."
            case records.Outcome(result="yielded") | records.Take():
                self.ending = "A message came first, so this has closed."


async def _follow(client: Client, place: Place) -> tuple[RunRow, StepRow | None, _Trail]:
    (run, step), trail = (
        await rows_of(client, place.run, place.step),
        _Trail(place.step, place.once),
    )
    async with aclosing(events_of(client, run, place.since)) as events:
        async for event in events:
            trail.note(event)
            if trail.is_over:
                break
    return run, step, trail


async def of_question(client: Client, place: Place, *, outsider: bool = False) -> Outcome:
    """An outsider, who has only a link, learns nothing of other people or of the run."""
    run, step, trail = await _follow(client, place)
    note = "" if outsider else stopped(run)
    unused = " Your answer was not used." if place.once and not trail.is_own else ""
    if trail.answer and trail.accepted and not run.erased:
        if outsider and not trail.is_own:
            return Outcome("closed", f"Someone else answered first.{unused}")
        said = _said(trail, await _question(client, run, place))
        return _after_edit(trail, run, said + unused, note, outsider)
    if trail.ending or step is None or run.end == "cancelled":
        return Outcome("closed", f"{trail.ending or 'This was withdrawn.'}{note}{unused}")
    if trail.answer:
        whose = "Your answer" if trail.is_own else "Someone else's answer"
        return Outcome("checking", f"{whose} is recorded, and has yet to be checked.{note}")
    if trail.problem is not None:
        return Outcome("refused", "Your answer was sent back.", trail.problem)
    missing = "Your answer was not recorded. " if place.once else ""
    if run.end or run.away:
        return Outcome(
            "held", f"{missing}The run has stopped, and takes no answer until it goes on."
        )
    if place.once:
        return Outcome("open", f"{missing}Send it again: it cannot count twice.")
    return Outcome("held", PAUSED) if step.held else Outcome("open")


async def of_message(client: Client, place: Place) -> Outcome:
    run, _, trail = await _follow(client, place)
    if trail.problem is not None:
        return Outcome("refused", "Your message was sent back.", trail.problem)
    if trail.answer is None:
        if run.end:
            return Outcome("closed", "The run has ended, and takes no more messages.")
        again = "Your message was not recorded. Send it again: it cannot count twice."
        return Outcome("open", again if place.once else "")
    if not trail.step:
        return Outcome("taken", f"Your message is in the queue.{stopped(run)}")
    if not (trail.accepted or run.end or run.paused):
        return Outcome("checking", "Your message is recorded, and has yet to be checked.")
    return Outcome("taken", f"Sent.{stopped(run)}")


def _after_edit(trail: _Trail, run: RunRow, said: str, note: str, outsider: bool) -> Outcome:
    state: State = "taken" if trail.is_own else "closed"
    if trail.edit and trail.checked is None and run.end != "cancelled":
        return Outcome("checking", f"{said} The tool has yet to check the edit.{note}")
    if mistake := (trail.checked or {}).get("mistake"):
        why = "" if outsider else f": {in_words(mistake.rpartition('is invalid: ')[2])[:-1]}"
        refusal = f"The call was not made, as the tool refused the edit{why}. The model is told so."
        return Outcome("closed", f"{refusal} The log has: {said}{note}")
    if "asks" in (trail.checked or {}):
        return Outcome(state, f"{said} With this edit, it needs another role's approval too.{note}")
    return Outcome(state, said + note)


def _said(trail: _Trail, question: Any) -> str:
    assert trail.answer
    value, payload = _value(trail.answer), trail.answer.payload
    is_verdict = isinstance(value, dict) and value.keys() <= {"approve", "reason", "arguments"}
    approve = value.get("approve") if is_verdict else value
    who = "" if trail.is_own else f" by {payload.get('by', 'someone else')}"
    if not isinstance(approve, bool):
        text = f"Answered{who}: {phrase(value, 400)}."
    elif approve and (edits := _edits(value)) is not None:
        text = f"Approved{who}, with {_changes(_edits(question) or {}, edits)}."
    else:
        text = f"{'Approved' if approve else 'Rejected'}{who}."
    reason = payload.get("reason") or (is_verdict and value.get("reason"))
    return f"{text} The reason: {phrase(reason)}" if reason and who else text


def _changes(before: dict[str, Any], after: dict[str, Any]) -> str:
    changed = [
        f"{key} {phrase(new)}"
        + (f" in place of {phrase(before[key], 60)}" if key in before else "")
        for key, new in after.items()
        if key not in before or before[key] != new
    ]
    removed = [f"no {key}" for key in before if key not in after]
    return "; ".join(changed + removed) or "the same arguments"


async def _question(client: Client, run: RunRow, place: Place) -> Any:
    if 0 < place.asked <= run.seq:
        event = await session_of(client).store.event(run.id, place.asked)
        return event.payload.get("question") if event.step == place.step else None
    return None


def _value(answer: Event) -> Any:
    match answer.payload:
        case {"patch": [["append", _, [value]]]} | {"patch": [[_, _, value]]} | {"value": value}:
            return value
    return None


def _edits(verdict: Any) -> dict[str, Any] | None:
    approves = isinstance(verdict, dict) and verdict.get("approve", True) is True
    return found if approves and isinstance(found := verdict.get("arguments"), dict) else None
