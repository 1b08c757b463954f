"""What a flow asks for with `ctx.call`, `ctx.ask` and `ctx.sleep`, as the nodes they stand for."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Final

from plait.graph.callables import layers
from plait.graph.flows.bodies import CallBody
from plait.graph.flows.returns import RESULT, Returns, result_type, returns
from plait.graph.nodes import (
    FlowSpec,
    Options,
    ToolOptions,
    WaitSpec,
    WorkSpec,
    duration,
    node_name,
    routing,
    until,
    wait_key,
    work_spec,
)
from plait.graph.plain import plain_data
from plait.protocol.errors import InvalidGraph
from plait.protocol.shape import CALL_KINDS

_FOR_NODES: Final = {"on_error", "yields_to", "on_yield"}
_FOR_CALLS: Final = {"kind", "id", "reconcile", "grace", "undo"}


@dataclass(slots=True)
class Asked:
    """One call, as today's code makes it."""

    node: WorkSpec | WaitSpec
    arguments: Any  # plain; or a wait's question
    returns: Returns
    result: Any = None  # once it has one, for its undo

    @property
    def is_sleep(self) -> bool:
        return isinstance(self.node, WaitSpec) and self.node.style == "sleep"


def work(
    flow: FlowSpec, function: Any, given: object, kind: Any, options: dict[str, Any], limit: int
) -> Asked:
    name = node_name(options.pop("name", None) or _name_of(function), "A call's name")
    if kind not in CALL_KINDS:
        raise InvalidGraph(f"The kind of {name!r} must be one of: {', '.join(CALL_KINDS)}.")
    _check_options(name, kind, options)
    arguments = _arguments(given, name)
    plain = plain_data(arguments, f"an argument of {name!r}", limit)
    arguments = deepcopy(arguments)  # the flow may change them before the call is made
    reconcile, undo, grace = (options.pop(each, None) for each in ("reconcile", "undo", "grace"))
    body = CallBody(function, repr(name), arguments, lambda: arguments)
    if extra := [each for each in arguments if not body.takes(each)]:
        raise InvalidGraph(f"{name!r} takes no argument {extra[0]!r}.")
    node = work_spec(kind, body, {**options, "name": name})
    if node.pool not in flow.pools:
        raise InvalidGraph(
            f"The call {name!r} is in the pool {node.pool!r}, which its flow does not declare. "
            f"Write @graph.flow(pools=[{node.pool!r}])."
        )
    asked = Asked(node, plain or None, returns(result_type(function, name), name))
    if reconcile is not None:
        if node.effect == "none":
            raise InvalidGraph(f"{name!r} can never be in doubt, so it needs no reconcile.")
        what = f"The reconcile function of {name!r}"
        known = body.defaults_for(reconcile, what) | arguments
        node.reconcile = CallBody(reconcile, what, known, lambda: known)
        node.grace = duration(30 if grace is None else grace, name, "grace")
    elif grace is not None:
        raise InvalidGraph(f"The call {name!r} has grace= but no reconcile=. Give it one.")
    if undo is not None:
        if node.effect == "none" and not node.transactional:
            raise InvalidGraph(f"{name!r} has no effect, so it needs no undo.")
        what = f"The undo of {name!r}"
        defaults = body.defaults_for(undo, what)
        body = CallBody(
            undo,
            what,
            [*defaults | arguments, RESULT],
            lambda: {**defaults, RESULT: asked.returns.read(asked.result), **arguments},
        )
        settings = {"name": f"{name}.undo", "pool": node.pool, "transactional": node.transactional}
        node.undo = work_spec("tool", body, settings, duty="undo")
    return asked


def question(
    name: str, value: Any, answer: Any, limit: int, *, timeout: Any, allow: Any, key: Any
) -> Asked:
    name = node_name(name, "A question's name")
    plain = plain_data({"question": value}, "the question", limit)["question"]
    node = WaitSpec(
        name,
        "wait",
        style="question",
        ask=None if plain is None else routing(plain, "ask"),
        until=None if timeout is None else until(timeout, name, "timeout"),
        allow=None if allow is None else routing(allow, "allow"),
        key=wait_key(key, name),
    )
    return Asked(node, plain, returns(answer, name))


def sleep(length: Any) -> Asked:
    """Its length is no argument: a timer that is running keeps its time through a deploy."""
    node = WaitSpec("sleep", "wait", style="sleep", until=until(length, "sleep", "duration"))
    return Asked(node, None, returns(Any, "sleep"))


def _check_options(name: str, kind: str, options: dict[str, Any]) -> None:
    if misplaced := _FOR_NODES & options.keys():
        raise InvalidGraph(
            f"The call {name!r} cannot take {min(misplaced)}=. Catch plait.CallFailed in the flow."
        )
    known = (ToolOptions if kind == "tool" else Options).__optional_keys__ - _FOR_NODES | _FOR_CALLS
    if unknown := options.keys() - known:
        raise InvalidGraph(
            f"The call {name!r} cannot take the option {min(unknown)!r}. Give a function's "
            f"arguments as a dict: ctx.call({name}, {{{min(unknown)!r}: …}}). "
            f"The options are: {', '.join(sorted(known))}."
        )


def _name_of(function: Any) -> object:
    if not callable(function):
        raise InvalidGraph(
            f"ctx.call takes a function and a dict of its arguments, as in ctx.call(pay, "
            f"{{'amount': 5}}); got {function!r:.60}."
        )
    names = (getattr(each, "__name__", None) for each in layers(function))
    return next((each for each in names if each not in (None, "__call__")), type(function).__name__)


def _arguments(given: object, name: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise InvalidGraph(f"The arguments of {name!r} must be a dict by name; got {given!r:.60}.")
    return dict(given)
