"""A step that waits: for an answer, for a signal in a mailbox, or for a time.

 ----> ready --question--> waiting --answer, or take--> closed
         ^                  |   |
         +--- unchecked ----+   +--timeout--> ended (or closed, if it only slept)

An answer goes to one open question, and is refused at any other time. A signal is counted in its
run's mailbox until a waiting step takes it, in the commit that makes that possible. Values that the
graph's code has not seen send the step back to the wait role, which accepts them with an outcome,
or asks again. `keys.py` says how a signal finds a wait by its key.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from plait.machine.rows import Rows, RunRow, StepRow
from plait.machine.steps import end_turn, succeed
from plait.protocol.events import Event
from plait.protocol.names import SEPARATOR, step_ref
from plait.protocol.records import Answer, Notice, Outcome, Pickup, Question, Signal, Take, Timeout
from plait.protocol.requests import AnswerRequest, QuestionRequest, Refused, require


class Sequel(NamedTuple):
    run: str
    record: Notice | Pickup | Answer
    step: str | None
    payload: bytes


def guard_question(rows: Rows, request: QuestionRequest, now: float) -> Question:
    step = rows.due(request.due, now)
    if step.offered:
        return Question(again=True, deadline=step.deadline)
    if request.within is None:
        return request.question
    return replace(request.question, deadline=now + request.within)


def on_question(rows: Rows, event: Event, question: Question) -> None:
    run, step = rows.run, rows.step_of(event)
    step.phase, step.due, step.offered = "waiting", question.deadline, False
    if not question.again:
        step.mailbox, step.allow = question.mailbox, question.allow
        step.sleeps, step.exact = question.sleep, question.exact
        step.asked, step.began, step.keyed = event.seq, event.time, question.keyed
        run.opened[step.node] = run.opened.get(step.node, 0) + 1
    run.stall = None
    rows.put(step)


def guard_answer(rows: Rows, request: AnswerRequest, now: float) -> Answer:
    step = _open_wait(rows, request.step)
    require(step.node == request.node and not step.sleeps, "not_waiting")
    require(step.due is None or now < step.due, "not_waiting")
    require(step.allow is None or set(step.allow) & set(request.roles), "not_allowed")
    return Answer(request.unchecked and not step.exact)


def on_answer(rows: Rows, event: Event, answer: Answer | Take) -> None:
    if not answer.unchecked:
        return succeed(rows, event)
    step = rows.step_of(event)
    step.offered, step.deadline = True, step.due
    step.phase, step.due, step.turn = "ready", event.time, step.turn + 1
    rows.put(step)


def guard_timeout(rows: Rows, step_id: str, now: float) -> Timeout:
    step = _open_wait(rows, step_id)
    require(step.wake is not None and step.wake <= now, "stale")
    return Timeout()


def on_timeout(rows: Rows, event: Event) -> None:
    step = rows.step_of(event)
    if step.sleeps:
        return succeed(rows, event)
    end_turn(step, event, "expired")
    rows.put(step)


def guard_signal(rows: Rows, *, keyed: bool = False) -> Signal:
    require(rows.run.end is None, "not_waiting")
    return Signal(keyed)


def on_signal(rows: Rows, event: Event, signal: Signal) -> None:
    if not signal.keyed:
        mail, mailbox = rows.run.mail, event.node or ""
        mail[mailbox] = mail.get(mailbox, 0) + 1


def sequels(rows: Rows, request: QuestionRequest, question: Event) -> Iterator[Sequel]:
    """What is logged with a question, in its own run and in those above it."""
    step_id, ref = request.due.step, step_ref(request.run, request.due.step)
    asked = question.record
    assert isinstance(asked, Question)
    step = rows.steps.get(step_id)
    if step and step.phase == "waiting" and (step.due is None or question.time < step.due):
        for run, signal in request.pickups:
            yield Sequel(run, Pickup(signal, ref.removeprefix(run + SEPARATOR)), None, b"")
        if request.answer:
            yield Sequel(request.run, Answer(), step_id, request.answer)
            return  # it was never open, so there is nobody to tell
    for run in request.notify:
        notice = Notice(ref.removeprefix(run + SEPARATOR), asked.allow, asked.deadline)
        yield Sequel(run, notice, None, question.payload_bytes)


def deliveries(rows: Rows, event: Event) -> Iterator[tuple[StepRow, Take | Outcome]]:
    """What the mail does to waiting steps after this event. Log each before taking the next."""
    mail, record = rows.run.mail, event.record
    if isinstance(record, Question) and record.drain:
        yield (step := rows.step_of(event)), _take(step, mail.get(record.mailbox or "", 0))
    elif mail:
        takers = [step for step in rows.steps.values() if step.mailbox in mail]
        for step in sorted(takers, key=lambda step: step.asked):
            listening = step.phase == "waiting" and not step.held
            if listening and step.mailbox in mail and (step.due is None or event.time < step.due):
                yield step, _take(step, 1)
        for step in list(rows.steps.values()):
            if step.yields_to in mail and step.phase == "waiting" and not step.held:
                yield step, Outcome(step.turn, "yielded")


def on_take(rows: Rows, event: Event, take: Take) -> None:
    take_signals(rows.run, take.mailbox, take.count)
    on_answer(rows, event, take)


def take_signals(run: RunRow, mailbox: str, count: int) -> None:
    if left := run.mail.pop(mailbox, 0) - count:
        run.mail[mailbox] = left


def _take(step: StepRow, count: int) -> Take:
    return Take(step.mailbox or "", count, unchecked=count > 0 and not step.exact)


def _open_wait(rows: Rows, step_id: str | None) -> StepRow:
    step = rows.steps.get(step_id or "")
    if step is None or step.kind != "wait" or step.phase != "waiting" or rows.run.end:
        raise Refused("not_waiting")
    return step
