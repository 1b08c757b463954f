"""What `adopt(steps=…)` may say of a tool, a node or a model."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Final, Literal, NamedTuple, TypedDict

from pydantic import BaseModel

from plait import Graph, InvalidGraph
from plait.adapters.signatures import ToolSignature, needs
from plait.agents import Approval
from plait.protocol.durations import Duration

_KINDS: Final = ("model", "tool", "retrieve", "compute")
_FOR_EFFECTS: Final = ("reconcile", "undo")
_FOR_TOOLS: Final = frozenset({"read_only", "idempotent", *_FOR_EFFECTS})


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
    heartbeat: Duration
    attempts: int
    backoff: Duration
    fails_on: Sequence[type[BaseException]]


class Step(NamedTuple):
    """What is known of one before a run."""

    kind: str  # unless `steps=` gives another; or "agent", for a tool that makes steps of its own
    takes_approval: bool = False
    signature: ToolSignature | None = ToolSignature(
        {"properties": {}}
    )  # None if only a run shows it


def tool_step(signature: ToolSignature | None = None) -> Step:
    return Step("tool", True, signature)


def check_options(
    steps: Mapping[str, StepOptions] | None, known: Mapping[str, Step], finds_tools: bool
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
        _check(name, options, known.get(name, tool_step()))
    return {name: dict(options) for name, options in (steps or {}).items()}


def check_functions(name: str, options: Mapping[str, Any], signature: ToolSignature | None) -> None:
    """That they take only the step's arguments."""
    if signature is None or (names := signature.names) is None:
        return
    approval = options.get("approval")
    asks = vars(approval).values() if isinstance(approval, Approval) else [approval]
    functions = [("approval", each) for each in asks] + [(f, options.get(f)) for f in _FOR_EFFECTS]
    for option, function in functions:
        given = {*names, "result"} if option == "undo" else set(names)
        if callable(function) and (unknown := needs(function) - given):
            raise InvalidGraph(
                f"The {option} of {name!r} takes {min(unknown)!r}, which is no argument of that "
                f"step. It may take: {', '.join([*sorted(given), 'ctx'])}."
            )


def _check(name: str, given: Any, step: Step) -> None:
    if not isinstance(given, Mapping):
        raise InvalidGraph(f"The options of {name!r} must be a dict; got {given!r:.40}.")
    if unknown := given.keys() - StepOptions.__optional_keys__:
        known = ", ".join(sorted(StepOptions.__optional_keys__))
        raise InvalidGraph(f"The step {name!r} has no option {min(unknown)!r}. Use: {known}.")
    options = dict(given)
    if (kind := options.pop("kind", step.kind)) not in _KINDS and "kind" in given:
        raise InvalidGraph(f"The kind of {name!r} must be one of: {', '.join(_KINDS)}.")
    _check_meaning(name, given, step, kind)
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
    check_functions(name, given, step.signature)


def _check_meaning(name: str, given: Mapping[str, Any], step: Step, kind: str) -> None:
    if step.kind == "agent" and (rest := given.keys() - {"approval"}):
        raise InvalidGraph(
            f"{name!r} is an agent, whose own tools are the steps. Give {min(rest)} to those."
        )
    if step.kind == "model" and kind == "tool" and not step.takes_approval:
        raise InvalidGraph("A model request has no effect, so its kind cannot be 'tool'.")
    if "approval" in given and (not step.takes_approval or step.kind == kind == "model"):
        raise InvalidGraph(f"{name!r} is not a tool, so it takes no approval. Leave that out.")
    if kind != "tool" and (rest := given.keys() & _FOR_TOOLS):
        raise InvalidGraph(f"{name!r} has no effect, so it needs no {min(rest)}. Leave that out.")


class _Empty(BaseModel):
    pass


def _nothing(ctx: object) -> None:
    pass
