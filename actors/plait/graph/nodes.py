"""The kinds of node, as they are declared."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from plait.graph.functions import is_async, is_generator, routing_function, with_two_arguments
from plait.graph.relays import call_as_callee
from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import InvalidGraph, InvalidValue
from plait.protocol.moves import Duty, Kind
from plait.protocol.names import DEFAULT_POOL, check_key, check_name
from plait.protocol.records import Effect

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

Ref = str | Callable[..., Any]
"""A node: its name, or its function."""

Routing = Callable[[Any, Any], Any]
"""A function of the state and the strand's item."""

Until = Duration | datetime | Callable[..., Duration | datetime | None]


class Options(TypedDict, total=False):
    name: str
    attempts: int
    backoff: Duration
    timeout: Duration | None
    heartbeat: Duration | None
    on_error: Ref | None
    pool: str | None
    fails_on: type[BaseException] | Sequence[type[BaseException]]


class ToolOptions(Options, total=False):
    idempotent: bool
    read_only: bool
    transactional: bool
    yields_to: str
    on_yield: Ref


class FlowOptions(TypedDict, total=False):
    name: str
    on_error: Ref | None
    pools: Sequence[str]


class Body:
    """A user's function, as a worker calls it."""

    takes_context = True
    takes_state = True  # or else it gets None, which spares loading the state

    def __init__(self, function: Any, what: str) -> None:
        function = function.__wrapped__ if isinstance(function, Node) else function
        if is_generator(function):
            raise InvalidGraph(f"{what} is a generator. Return a patch, and stream with ctx.emit.")
        self.function = function
        self.call, self.takes_context = with_two_arguments(function, what, "ctx")
        self.is_async = is_async(function)


@dataclass(eq=False)
class NodeSpec:
    name: str
    kind: Kind
    exits: dict[str, Ref] = field(default_factory=dict)  # by "error", "timeout" and "yield"
    pool: str = DEFAULT_POOL
    duty: Duty = "node"
    yields_to: str | None = None
    called: bool = False  # no edge leads to it: a flow with rounds opens its steps as calls
    deferred: bool = False  # as a call, its patch waits for the end of the round


@dataclass(eq=False, kw_only=True)
class WorkSpec(NodeSpec):
    """A node that has a body."""

    body: Body
    effect: Effect
    attempts: int
    backoff: float
    timeout: float | None
    fails_on: tuple[type[BaseException], ...]
    transactional: bool = False  # its effect is "none": only a logged success leaves any
    reconcile: Body | None = None
    grace: float | None = None
    undo: "WorkSpec | None" = None
    into: str | None = None  # a retrieve node's
    body_for: Callable[[Any], Body] | None = None  # another retriever
    heartbeat: float | None = None  # how long an attempt may go without reporting anything
    protected: frozenset[str] = frozenset()  # fields that `ctx.update` may not change


@dataclass(eq=False, kw_only=True)
class WaitSpec(NodeSpec):
    style: str  # "question", "mailbox", "drain" or "sleep"
    into: str | None = None
    mailbox: str | None = None
    item: bool = False
    ask: Routing | None = None
    until: Routing | None = None  # gives a duration, a datetime or None
    allow: Routing | None = None
    key: Routing | None = None
    answer: Any = None  # as a call, the type of its result


@dataclass(eq=False, kw_only=True)
class FlowSpec(NodeSpec):
    body: Body
    pools: list[str]  # that its calls may use


@dataclass(eq=False, kw_only=True)
class RoundsSpec(NodeSpec):
    """A flow that is a pure function of its round. See `flows/rounds.py`."""

    plan: Any  # a `Plan`
    mailbox: str  # whose signals each round begins by taking
    closed: bool  # each of its calls is named after a node


@dataclass(eq=False, kw_only=True)
class ChildSpec(NodeSpec):
    graph: Any
    input: Routing | None
    output: Routing | None


class Node(Generic[P, R]):
    """What `@graph.tool` and the other decorators return. You can still call it as a function."""

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], spec: WorkSpec | FlowSpec) -> None:
        functools.update_wrapper(self, spec.body.function, updated=())
        self.name, self._spec = spec.name, spec

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function directly, as in a unit test. Nothing is logged."""
        value: R = call_as_callee(self.__wrapped__, *args, **kwargs)
        return value

    def __repr__(self) -> str:
        return f"<{self._spec.kind} node {self.name!r}>"

    @overload
    def reconcile(self, function: F, /, *, grace: Duration = 30) -> F: ...
    @overload
    def reconcile(self, /, *, grace: Duration = 30) -> Callable[[F], F]: ...
    def reconcile(self, function: Any = None, /, *, grace: Duration = 30) -> Any:
        """Declare the function that finds out whether this tool acted, when that is in doubt.

        It returns the tool's patch if the effect happened, `NOT_DONE` if it did not, and None if it
        cannot tell. `NOT_DONE` is believed only once `grace` has passed, because a request may
        still be on its way.
        """
        if function is None:
            return functools.partial(self.reconcile, grace=grace)
        add_reconcile(self._spec, Body(function, f"The reconcile function of {self.name!r}"), grace)
        return function

    @overload
    def undo(self, function: F, /, **options: Unpack[ToolOptions]) -> "Node[..., Any]": ...
    @overload
    def undo(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], "Node[..., Any]"]: ...
    def undo(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Declare the tool that reverses this one. It sees the state as this one left it."""
        if function is None:
            return functools.partial(self.undo, **options)
        spec = _with_effect(self._spec, "undo")
        settings = {"name": f"{self.name}.undo", "pool": spec.pool, **options}
        settings.setdefault("transactional", spec.transactional)
        spec.undo = work_spec("tool", function, settings, duty="undo")
        return Node(function, spec.undo)


def add_reconcile(node: WorkSpec | FlowSpec, check: Body, grace: Duration) -> None:
    if (spec := _with_effect(node, "reconcile")).transactional:
        raise InvalidGraph(
            f"{spec.name!r} is transactional, so it is never in doubt. Remove its reconcile."
        )
    spec.reconcile, spec.grace = check, duration(grace, spec.name, "grace")


def _with_effect(spec: WorkSpec | FlowSpec, what: str) -> WorkSpec:
    if isinstance(spec, FlowSpec):
        raise InvalidGraph(f"A flow acts only through its calls. Give {what}= to ctx.call.")
    if spec.effect == "none" and not spec.transactional:
        raise InvalidGraph(
            f"{spec.name!r} has no effect, so it needs no {what}. If it does have one, "
            "declare it with @graph.tool, without read_only."
        )
    return spec


def work_spec(kind: Kind, function: Any, options: Any, duty: Duty = "node") -> WorkSpec:
    name = node_name(options.get("name", getattr(function, "__name__", None)))
    known = (ToolOptions if kind == "tool" else Options).__optional_keys__
    known -= set() if duty == "node" else {"on_error", "yields_to", "on_yield"}
    if unknown := sorted(options.keys() - known):
        raise InvalidGraph(
            f"{name!r} cannot take the option {unknown[0]!r}. It takes: {', '.join(sorted(known))}."
        )
    fails_on = options.get("fails_on", ())
    fails_on = tuple(fails_on) if isinstance(fails_on, Sequence) else (fails_on,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in fails_on):
        raise InvalidGraph(f"fails_on of {name!r} must be a tuple of exception classes.")
    if ("yields_to" in options) != ("on_yield" in options):
        raise InvalidGraph(f"{name!r} needs yields_to (a mailbox) and on_yield (a node) together.")
    promises = ("transactional", "idempotent", "read_only")
    for promise in promises:  # "false", from a setting, must not allow repeats
        if not isinstance(options.get(promise, False), bool):
            raise InvalidGraph(f"{promise} of {name!r} must be True or False.")
    transactional = options.get("transactional", False)
    if transactional and (others := [each for each in promises[1:] if options.get(each)]):
        raise InvalidGraph(
            f"{name!r} is transactional, so it cannot also be {others[0]}. Remove that, or say "
            "transactional=False."
        )
    effect: Effect = "idempotent" if options.get("idempotent") else "once"
    timeout = options.get("timeout")
    body = function if isinstance(function, Body) else Body(function, f"The node {name!r}")
    return WorkSpec(
        name,
        kind,
        exits(error=options.get("on_error"), yield_=options.get("on_yield")),
        node_name(options.get("pool") or DEFAULT_POOL, "A pool's name"),
        duty,
        body=body,
        effect="none" if kind != "tool" or transactional or options.get("read_only") else effect,
        transactional=transactional,
        attempts=positive(options.get("attempts", 3), f"attempts of {name!r}"),
        backoff=duration(options.get("backoff", 1), name, "backoff"),
        timeout=None if timeout is None else duration(timeout, name, "timeout"),
        fails_on=fails_on,
        yields_to=options.get("yields_to"),
        heartbeat=heartbeat_of(options.get("heartbeat"), name, body.takes_context),
    )


def heartbeat_of(given: Duration | None, name: str, takes_context: bool) -> float | None:
    if given is None:
        return None
    if (length := duration(given, name, "heartbeat")) == 0:
        raise InvalidGraph(
            f"heartbeat of {name!r} is 0, which would time out every attempt. Give the longest "
            'silence to allow, such as "30s", or None.'
        )
    if not takes_context:
        raise InvalidGraph(
            f"{name!r} has a heartbeat, but takes no ctx with which to report. "
            "Use a function that takes ctx and calls ctx.progress(), or give it timeout= instead."
        )
    return length


def flow_spec(function: Any, options: Any) -> FlowSpec:
    if isinstance(function, str):
        raise InvalidGraph(f"To name a flow, write @graph.flow(name={function!r}).")
    name = node_name(options.get("name", getattr(function, "__name__", None)))
    if unknown := sorted(options.keys() - FlowOptions.__optional_keys__):
        raise InvalidGraph(
            f"The flow {name!r} cannot take the option {unknown[0]!r}. It takes name, on_error and "
            "pools. Give the options of a step to ctx.call."
        )
    pools, on_error = options.get("pools", ()), options.get("on_error")
    body = Body(function, f"The flow {name!r}")
    if not body.is_async:
        raise InvalidGraph(f"The flow {name!r} must be an `async def`, since it awaits its calls.")
    if isinstance(pools, str) or not isinstance(pools, Iterable):
        raise InvalidGraph(f"pools of {name!r} must be a list of names; got {pools!r:.40}.")
    named = sorted({DEFAULT_POOL, *(node_name(pool, "A pool's name") for pool in pools)})
    return FlowSpec(name, "flow", exits(error=on_error), body=body, pools=named)


def routing(value: Any, what: str) -> Routing:
    return routing_function(value, what) if callable(value) else lambda _, __: value


def wait_key(value: Any, owner: str) -> Routing | None:
    if value is None:
        return None
    try:
        return routing(value if callable(value) else check_key(value), "key")
    except InvalidValue as error:
        raise InvalidGraph(f"key= of {owner!r}: {error}") from None


def until(value: Until, owner: str, option: str) -> Routing:
    if not callable(value) and not isinstance(value, datetime):
        value = duration(value, owner, option)
    return routing(value, option)


def exits(**targets: Ref | None) -> dict[str, Ref]:
    return {via.rstrip("_"): target for via, target in targets.items() if target is not None}


def node_name(name: object, what: str = "A node's name") -> str:
    if name == "<lambda>":
        raise InvalidGraph("A lambda has no name. Give the node one with name=.")
    try:
        return check_name(name, what)
    except InvalidValue as error:
        raise InvalidGraph(str(error)) from None


def duration(value: Duration, owner: str, option: str) -> float:
    try:
        return seconds(value, f"{option} of {owner!r}")
    except InvalidValue as error:
        raise InvalidGraph(str(error)) from None


def positive(number: object, what: str) -> int:
    if type(number) is not int or number < 1:
        raise InvalidGraph(f"{what} must be a whole number, 1 or more; got {number!r:.40}.")
    return number


def spec_of(node: Node[..., Any]) -> NodeSpec:
    return node._spec  # noqa: SLF001
