"""The outside of a step: making the call, and asking the questions of its interrupts."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Final

from langgraph.errors import ParentCommand

from plait import Fail
from plait.adapters.errors import revive
from plait.adapters.langgraph import private
from plait.adapters.langgraph.bodies import Attempt, Resumption, Work
from plait.adapters.langgraph.session import GraphTurn, Unsupported
from plait.adapters.langgraph.values import decode, encode, is_plain
from plait.adapters.langgraph.watchers import watched
from plait.adapters.steps import Arguments, Native, Refusal, Steps, ToolEnd
from plait.protocol.names import short_digest

WAIT: Final = "interrupt"
_SMALL: Final = 200  # characters of JSON


async def perform(session: GraphTurn, work: Work, key: str) -> ToolEnd:
    """Its result is a `Refusal`, plain JSON, or `Native` data with the body's value or writes."""
    with watched(None, None):  # `reconcile` and `undo` are no part of the graph
        return await _perform(session, work, key)


async def _perform(session: GraphTurn, work: Work, key: str) -> ToolEnd:
    turn = session.turn
    options = {"kind": work.kind, **turn.steps.options.get(work.name, {})}
    steps = Steps(turn.ctx, {work.name: options})
    edited = await steps.approve(
        work.name, work.arguments, session.fresh(key), False, work.signature
    )
    if isinstance(edited, Refusal):
        return ToolEnd(edited)
    arguments = work.arguments if edited is None else edited
    resume: Resumption | None = None
    stop: dict[str, Any] = {}
    while True:
        body = partial(_attempt, session, work, edited, resume)
        id = session.fresh(key)
        end = await steps.tool(
            work.name, arguments, body, id=id, asked=True, signature=work.signature
        )
        ended = end.result.data if isinstance(end.result, Native) else {}
        turn.models.logged(ended.get("recorded", ()))
        session.ids.logged(ended or end.result)
        if "interrupts" in ended:
            stop = ended
        elif "invalid" not in ended:  # an answer that does not fit is asked for again
            _raise_any(work, ended)
            return ToolEnd(end.result, edited)
        asked = stop["interrupts"]
        answers = await asyncio.gather(*[ask(session, each, key) for each in asked.values()])
        resume = Resumption(stop["saved"], dict(zip(asked, answers, strict=True)))


def ask(session: GraphTurn, question: Any, key: str, answer: Any = Any) -> Any:
    id = short_digest(session.fresh(key))
    return session.turn.ctx.ask(WAIT, question, answer=answer, id=id)


def unless_refused(work: Work, end: ToolEnd) -> Any:
    """A node or a task has no model to tell."""
    if isinstance(end.result, Refusal):
        raise Fail(f"{work.name}: {end.result.text}")
    return end.result


def arguments_among(
    session: GraphTurn, name: str, kind: str, values: Mapping[Any, Any]
) -> Arguments:
    """The small, plain ones. A prompt or a history would be logged again with every step."""
    if session.turn.steps.options.get(name, {}).get("kind", kind) == "model":
        return {}
    names = (each for each in values if isinstance(each, str) and each != "result")
    return {each: values[each] for each in names if _is_small(values[each])}


def _is_small(value: Any) -> bool:
    if type(value) not in (str, int, float, bool, list, dict, type(None)):
        return False
    if isinstance(value, str | list | dict) and len(value) > _SMALL:
        return False
    try:
        return len(json.dumps(value, ensure_ascii=False)) <= _SMALL and is_plain(encode(value))
    except (TypeError, ValueError):
        return False


async def _attempt(
    session: GraphTurn,
    work: Work,
    edited: Arguments | None,
    resume: Resumption | None,
    _: Arguments,
) -> Any:
    return await Attempt(session, work, edited).run(resume)


def _raise_any(work: Work, ended: dict[str, Any]) -> None:
    if "refused" in ended:
        raise Unsupported(f"{work.name!r} {ended['refused']}")
    if "raised" in ended:
        raise revive(ended["raised"]) or Fail(ended["raised"]["text"])
    if "command" in ended:
        command, here = decode(ended["command"]), work.config["configurable"][private.NAMESPACE]
        raise ParentCommand(replace(command, graph=command.graph or here))
