"""What `adopt(steps=…)` may say of a tool, a node or a model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Final, Literal, TypedDict

from pydantic import BaseModel

from plait import Graph, InvalidGraph
from plait.agents import Approval
from plait.protocol.durations import Duration

_KINDS: Final = ("model", "tool", "retrieve", "compute")
_FOR_EFFECTS: Final = ("reconcile", "undo")


class StepOptions(TypedDict, total=False):
    kind: Literal["model", "tool", "retrieve", "compute"]
    read_only: bool
    idempotent: bool
    reconcile: Callable[..., Any]
    grace: Duration
    undo: Callable[..., Any]
    approval: Approval | Callable[..., object] | bool
    pool: str
    timeout: Duration
    attempts: int
    backoff: Duration
    fails_on: Sequence[type[BaseException]]


def check_options(
    steps: Mapping[str, StepOptions] | None, known: Collection[str], finds_tools: bool
) -> dict[str, dict[str, Any]]:
    if not isinstance(steps, Mapping | None):
        raise InvalidGraph('steps= takes options by name, such as {"search": {"read_only": True}}.')
    for name, options in (steps or {}).items():
        if name not in known and not finds_tools:
            near = get_close_matches(str(name), known, n=1)
            remedy = (
                f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(sorted(known))}."
            )
            raise InvalidGraph(f"steps= names {name!r}, which the agent does not have. {remedy}")
        _check(name, options)
    return {name: dict(options) for name, options in (steps or {}).items()}


def _check(name: str, given: Any) -> None:
    if not isinstance(given, Mapping):
        raise InvalidGraph(f"The options of {name!r} must be a dict; got {given!r:.40}.")
    if unknown := given.keys() - StepOptions.__optional_keys__:
        known = ", ".join(sorted(StepOptions.__optional_keys__))
        raise InvalidGraph(f"The step {name!r} has no option {min(unknown)!r}. Use: {known}.")
    options = dict(given)
    if (kind := options.pop("kind", "tool")) not in _KINDS:
        raise InvalidGraph(f"The kind of {name!r} must be one of: {', '.join(_KINDS)}.")
    approval = options.pop("approval", False)
    if not (isinstance(approval, Approval | bool) or callable(approval)):
        raise InvalidGraph(f"approval of {name!r} must be True, an Approval or a function.")
    if "grace" in options and "reconcile" not in options:
        raise InvalidGraph(f"The step {name!r} has grace but no reconcile. Give it one.")
    grace, functions = options.pop("grace", 30), [options.pop(f, None) for f in _FOR_EFFECTS]
    if not all(each is None or callable(each) for each in functions):
        raise InvalidGraph(f"reconcile and undo of {name!r} must be functions.")
    # A node takes the same options, so declaring one finds the same mistakes.
    trial = Graph("options", _Empty)
    node = (trial.tool if kind == "tool" else trial.model)(_nothing, name=name, **options)
    if functions[0]:
        node.reconcile(_nothing, grace=grace)
    if functions[1]:
        node.undo(_nothing)


class _Empty(BaseModel):
    pass


def _nothing() -> None:
    pass
