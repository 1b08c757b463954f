"""A run's open questions as the protocol's interrupts, and `resume` as their answers."""

import json
from collections.abc import Sequence
from typing import Any, Final

from ag_ui.core import Interrupt, ResumeEntry

from plait.client.session import session_of
from plait.machine.snapshot import Snapshot, Wait
from plait.protocol.errors import InvalidValue, NotWaiting
from plait.protocol.names import short_digest, split_ref, step_ref
from plait.web.chat.errors import ChatError
from plait.web.chat.thread import Thread
from plait.web.chat.transcript import APPROVALS
from plait.web.users import User

_DECLINED: Final = "(The user chose not to answer.)"
# It has no editedArgs: who may approve a call can depend on its arguments.
_VERDICT: Final = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}


def open_to(user: User, snapshot: Snapshot) -> dict[str, Wait]:
    """The questions that are this user's to answer, by the ids of their interrupts."""

    def is_theirs(wait: Wait) -> bool:
        if wait.allow is None:
            return wait.name in user.answers
        return not set(wait.allow).isdisjoint(user.roles)

    waits = (wait for wait in snapshot.waits if wait.kind == "question" and is_theirs(wait))
    return {_interrupt_id(step_ref(snapshot.id, wait.step)): wait for wait in waits}


async def describe(thread: Thread, id: str, wait: Wait) -> Interrupt:
    expires = wait.deadline.isoformat() if wait.deadline else None
    about = {"name": wait.name, "question": wait.question, "askedAgain": wait.problem is not None}
    interrupt = Interrupt(id=id, reason="input_required", expires_at=expires, metadata=about)
    if _is_approval(wait):
        tool, arguments = wait.question["tool"], wait.question["arguments"]
        interrupt.tool_call_id = thread.transcript.call_at(wait.step)
        interrupt.reason = "tool_call" if interrupt.tool_call_id else "confirmation"
        interrupt.message = f"Run {tool} with {json.dumps(arguments, ensure_ascii=False)}?"
        interrupt.response_schema = _VERDICT
    else:
        interrupt.message = wait.question if isinstance(wait.question, str) else None
        interrupt.response_schema = await _schema(thread, wait)
    return interrupt


async def resume(thread: Thread, entries: Sequence[ResumeEntry], waits: dict[str, Wait]) -> None:
    """To repeat an answer, or to cancel a question that has closed, changes nothing."""
    answers, late = list[tuple[Wait, Any, str]](), set[str]()
    for entry in entries:
        id = short_digest(entry.interrupt_id, entry.status, json.dumps(entry.payload))
        if wait := waits.get(entry.interrupt_id):
            answers.append((wait, _answer(wait, entry), id))
        elif entry.status == "resolved":
            late.add(id)
    if late and not late <= await thread.history.answer_ids():
        raise ChatError("interrupt_closed")
    for wait, value, id in answers:
        assert thread.run
        try:
            await thread.run.signal(
                wait.name, value, step=wait.step, id=id, by=thread.by, roles=thread.user.roles
            )
        except NotWaiting:
            raise ChatError("interrupt_closed") from None
        except InvalidValue:
            raise ChatError("invalid_answer") from None


def _answer(wait: Wait, entry: ResumeEntry) -> Any:
    if _is_approval(wait):
        match False if entry.status == "cancelled" else entry.payload:
            case bool(approved):
                return approved
            case {"approved": bool(approved), **rest} if rest.keys() <= {"reason"}:
                return {"approve": approved, **rest}
    elif entry.status == "resolved":
        return entry.payload
    elif wait.name == "question":
        return _DECLINED
    raise ChatError("invalid_answer")


async def _schema(thread: Thread, wait: Wait) -> dict[str, Any] | None:
    assert thread.run
    run, step = split_ref(step_ref(thread.run.id, wait.step))
    call = (await session_of(thread.run).connection.cache.fold(run)).flows.call(step)
    return call.returns if call else None


def _is_approval(wait: Wait) -> bool:
    is_about_a_call = isinstance(wait.question, dict) and {"tool", "arguments"} <= {*wait.question}
    return wait.name in APPROVALS and is_about_a_call


def _interrupt_id(ref: str) -> str:
    return short_digest("interrupt", ref)
