"""How what a flow's code asks for differs from what its log holds, in words."""

import json
from typing import Any, Final

from plait.graph.flows.calls import Asked
from plait.graph.nodes import WorkSpec
from plait.graph.outcomes import describe_error
from plait.machine.journal import LoggedCall

_SHOWN: Final = 300  # characters of a call's arguments
_EFFECTS: Final = {
    "none": "free of effects",
    "idempotent": "idempotent",
    "once": "unsafe to repeat",
}
_REMEDY: Final = (
    "If the flow reads the clock, a random number or the like, move that into a call. "
    "Otherwise bring back the code that it ran with, and give changed code a new version"
)


def differs(logged: LoggedCall, asked: Asked, *, is_open: bool) -> str | None:
    """Options may change, unless that bears on whether an open call may be repeated."""
    call, node = logged.call, asked.node
    same_sort = (call.kind == "wait", call.sleep) == (node.kind == "wait", asked.is_sleep)
    if not same_sort or call.node != node.name or logged.arguments != asked.arguments:
        return _both(logged, f"asks for {shown(asked)}")
    if is_open and isinstance(node, WorkSpec) and call.effect != node.effect:
        was, now = _EFFECTS[call.effect], _EFFECTS[node.effect]
        return _both(logged, f"says that it is {now}, where it was {was}")
    return None


def missing(
    logged: LoggedCall, instead: list[Asked], ended: bool, error: BaseException | None
) -> str:
    if error is not None:
        return _both(logged, f"raises {describe_error(error)} before that")
    if instead and not ended:
        return _both(logged, f"asks for {shown(instead[0])}")
    return _both(logged, "ends before that" if ended else "does not get there")


def shown(asked: Asked) -> str:
    return _call(asked.node.name, asked.arguments, asked.node.kind == "wait")


def _both(logged: LoggedCall, now: str) -> str:
    call = logged.call
    held = _call(call.node, logged.arguments, call.kind == "wait")
    return f"step {call.step} is {held}, and the code now {now}. {_REMEDY}"


def _call(name: str, arguments: Any, is_wait: bool) -> str:
    if is_wait:
        text = "" if arguments is None else _json(arguments)
    else:
        text = ", ".join(f"{key}={_json(value)}" for key, value in (arguments or {}).items())
    return f"{name}({text if len(text) <= _SHOWN else text[:_SHOWN] + '…'})"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
