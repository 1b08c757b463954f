"""What a flow asks for with `ctx.call`, `ctx.ask` and `ctx.sleep`, as the nodes they stand for."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar, copy_context
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Final

from plait.graph.callables import VARIADIC, call_with, is_context, layers, parameters
from plait.graph.context import Context
from plait.graph.flows.returns import RESULT, Returns, result_type, returns
from plait.graph.functions import is_async, is_generator
from plait.graph.nodes import (
    Body,
    FlowSpec,
    WaitSpec,
    WorkSpec,
    duration,
    node_name,
    routing,
    until,
    work_spec,
)
from plait.graph.plain import plain_data
from plait.protocol.errors import InvalidGraph
from plait.protocol.shape import CALL_KINDS

RUNNING: ContextVar[Context | None] = ContextVar("plait_running_call", default=None)
"""Within the body of a call, its own context."""

_FOR_NODES: Final = {"on_error", "yields_to", "on_yield"}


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
    if misplaced := _FOR_NODES & options.keys():
        raise InvalidGraph(
            f"The call {name!r} cannot take {min(misplaced)}=. Catch plait.CallFailed in the flow."
        )
    arguments = _arguments(given, name)
    plain = plain_data(arguments, f"an argument of {name!r}", limit)
    arguments = deepcopy(arguments)  # the flow may change them before the call is made
    reconcile, undo, grace = (options.pop(each, None) for each in ("reconcile", "undo", "grace"))
    _check_takes(function, arguments, repr(name), all_of_them=True)
    node = work_spec(kind, _bound(function, lambda: arguments), {**options, "name": name})
    if node.pool not in flow.pools:
        raise InvalidGraph(
            f"The call {name!r} is in the pool {node.pool!r}, which its flow does not declare. "
            f"Write @graph.flow(pools=[{node.pool!r}])."
        )
    asked = Asked(node, plain or None, returns(result_type(function, name), name))
    if reconcile is not None:
        if node.effect == "none":
            raise InvalidGraph(f"{name!r} can never be in doubt, so it needs no reconcile.")
        _check_takes(reconcile, arguments, f"The reconcile function of {name!r}")
        node.reconcile = Body(_bound(reconcile, lambda: arguments), name)
        node.grace = duration(30 if grace is None else grace, name, "grace")
    elif grace is not None:
        raise InvalidGraph(f"The call {name!r} has grace= but no reconcile=. Give it one.")
    if undo is not None:
        if node.effect == "none" and not node.transactional:
            raise InvalidGraph(f"{name!r} has no effect, so it needs no undo.")
        _check_takes(undo, {RESULT: None, **arguments}, f"The undo of {name!r}")
        body = _bound(undo, lambda: {RESULT: asked.returns.read(asked.result), **arguments})
        settings = {"name": f"{name}.undo", "pool": node.pool, "transactional": node.transactional}
        node.undo = work_spec("tool", body, settings, duty="undo")
    return asked


def question(name: str, value: Any, answer: Any, timeout: Any, allow: Any, limit: int) -> Asked:
    name = node_name(name, "A question's name")
    plain = plain_data({"question": value}, "the question", limit)["question"]
    node = WaitSpec(
        name,
        "wait",
        style="question",
        ask=None if plain is None else routing(plain, "ask"),
        until=None if timeout is None else until(timeout, name, "timeout"),
        allow=None if allow is None else routing(allow, "allow"),
    )
    return Asked(node, plain, returns(answer, name))


def sleep(length: Any) -> Asked:
    """Its length is no argument: a timer that is running keeps its time through a deploy."""
    node = WaitSpec("sleep", "wait", style="sleep", until=until(length, "sleep", "duration"))
    return Asked(node, None, returns(Any, "sleep"))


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


def _check_takes(
    function: Any, arguments: Mapping[str, Any], what: str, *, all_of_them: bool = False
) -> None:
    """Now, since a `TypeError` from inside a claim would leave a tool in doubt."""
    if not callable(function):
        raise InvalidGraph(f"{what} must be a function; got {function!r:.60}.")
    if hasattr(type(function), "reconcile") and hasattr(function, "name"):
        raise InvalidGraph(
            f"{what} is a declared node or tool, whose options a call would not follow. "
            "Give ctx.call the plain function, and the options."
        )
    if is_generator(function):
        raise InvalidGraph(f"{what} is a generator. Return a value, and stream with ctx.emit.")
    try:
        taken = [each for each in parameters(function) if not is_context(each)]
    except (TypeError, ValueError):
        raise InvalidGraph(f"{what} has no signature. Wrap it in a function of yours.") from None
    named = {each.name: each for each in taken if each.kind not in VARIADIC}
    for name, each in named.items():
        if each.default is each.empty and name not in arguments:
            given = ", ".join(arguments) or "nothing"
            raise InvalidGraph(f"{what} takes {name!r}, and is given: {given}.")
    open_ended = any(each.kind == each.VAR_KEYWORD for each in taken)
    if all_of_them and not open_ended and (extra := arguments.keys() - named):
        raise InvalidGraph(f"{what} takes no argument {min(extra)!r}.")


def _bound(function: Any, arguments: Callable[[], dict[str, Any]]) -> Callable[[Context], Any]:
    """A body that calls it, and sees the context variables that the flow has set."""
    variables = copy_context()

    def enter(ctx: Context) -> None:
        for variable, value in variables.items():
            variable.set(value)
        RUNNING.set(ctx)

    async def later(ctx: Context, value: Awaitable[Any]) -> Any:
        enter(ctx)
        return await value

    def body(ctx: Context) -> Any:
        enter(ctx)
        value = call_with(function, deepcopy(arguments()), ctx)
        return later(ctx, value) if inspect.isawaitable(value) else value

    async def async_body(ctx: Context) -> Any:
        return await body(ctx)

    return async_body if is_async(function) else body
