"""Guardrails: functions that pass, change or refuse a message, before or after the model."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Final

from pydantic import TypeAdapter, ValidationError

from plait.agents.base import problems
from plait.agents.loop.options import UserFunction
from plait.agents.messages import Message
from plait.agents.trimming import withheld
from plait.graph.context import Context, facts_of, muted
from plait.graph.outcomes import Fail, describe_error
from plait.protocol.errors import PlaitError
from plait.protocol.values import clean_text

_MESSAGE: Final = TypeAdapter(Message)


class Refuse(PlaitError):
    """A guardrail raises it to end the turn. The user gets `answer` in place of the model's."""

    def __init__(self, answer: str) -> None:
        if not isinstance(answer, str) or not answer.strip():
            raise TypeError("Refuse takes the text that the user is to get as the answer.")
        super().__init__(answer)
        self.answer = clean_text(answer, len(answer))


async def admitted(
    messages: Sequence[Message], guards: list[UserFunction], ctx: Context
) -> tuple[list[Message], str | None]:
    """The messages as a model may see them, and the answer of the first refusal."""
    passed, refusal = list(messages), None
    for index, message in enumerate(messages if guards else ()):
        if message["role"] == "assistant":
            continue
        try:
            passed[index] = await guarded(message, guards, ctx)
        except Refuse as refused:
            [passed[index]], refusal = withheld([message], "a guardrail"), refusal or refused.answer
    return passed, refusal


async def guarded(message: Message, guards: list[UserFunction], ctx: Context) -> Message:
    """The same object, if all of them pass it. Each verdict is recorded, without the text."""
    for guard in guards:
        noted = {"guardrail": guard.name, "on": message["role"]}
        try:
            given = await guard(own := deepcopy(message), muted(ctx))
            later = _changed(message, own if given is None else given, guard.name)
        except Refuse as refusal:
            _record(ctx, noted | {"verdict": "refused", "reason": refusal.answer})
            raise
        except Exception as error:
            _record(ctx, noted | {"verdict": "stopped", "reason": describe_error(error)})
            raise
        _record(ctx, noted | {"verdict": "passed" if later is message else "changed"})
        message = later
    return message


def _record(ctx: Context, verdict: dict[str, str]) -> None:
    ctx.record(guardrails=[*facts_of(ctx).get("guardrails", ()), verdict])


def _changed(message: Message, given: object, name: str) -> Message:
    later = {**message, "content": given} if isinstance(given, str) else given
    if later == message:
        return message
    same = ("role", "tool_call_id")
    if not isinstance(later, Mapping) or any(later.get(k) != message.get(k) for k in same):
        raise Fail(
            f"the guardrail {name!r} returned {given!r:.40}. Return None to pass the message, or "
            "its new text, or the message as changed, with its role; or raise Refuse."
        )
    try:  # the provider's own form of a reply would still say what was taken out
        changed = _MESSAGE.validate_python({k: part for k, part in later.items() if k != "raw"})
    except ValidationError as error:
        raise Fail(f"the guardrail {name!r} returned no message: {problems(error)}.") from None
    if not (changed["content"].strip() or changed.keys() & {"files", "tool_calls", "tool_call_id"}):
        raise Fail(
            f"the guardrail {name!r} left the message empty, which no provider takes. "
            "Return some text, or raise Refuse."
        )
    return changed
