"""`Graph`: where users declare nodes and edges."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Generic, Protocol, TypeVar, Unpack, overload
from uuid import UUID

from plait.graph.edges import Edge, Limit
from plait.graph.functions import label, routing_function
from plait.graph.layout import Declared
from plait.graph.nodes import (
    Body,
    ChildSpec,
    FlowOptions,
    Node,
    NodeSpec,
    Options,
    P,
    R,
    Ref,
    ToolOptions,
    Until,
    WaitSpec,
    WorkSpec,
    duration,
    exits,
    flow_spec,
    heartbeat_of,
    node_name,
    positive,
    routing,
    until,
    wait_key,
    work_spec,
)
from plait.graph.program import Program
from plait.graph.retriever import Retriever, retrieve_body
from plait.graph.schedules import Missed, Overlap, Schedule, add_schedule
from plait.graph.schema import StateSchema
from plait.protocol.durations import Duration
from plait.protocol.errors import InvalidGraph
from plait.protocol.moves import Kind
from plait.protocol.shares import DEFAULT_PRIORITY

S = TypeVar("S")


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Node[P, R]: ...


class Graph(Generic[S]):
    """A process, described as nodes that share one state and edges that say which comes next.

    `state` is the state's type, such as a pydantic model or a `TypedDict`. A run fails if one
    strand takes more than `max_steps` steps, or if it lasts longer than `deadline`.

    Arguments such as `when`, `ask` and `over` are routing functions. They take the state, and in a
    map also the item if they have a second parameter. They may run more than once, so they must
    have no effect.
    """

    def __init__(
        self,
        name: str,
        state: type[S],
        *,
        version: str = "1",
        max_steps: int | None = 10_000,
        deadline: Duration | None = None,
    ) -> None:
        self.name = node_name(name, "A graph's name")
        self.version = node_name(str(version), "A graph's version")
        self.state = state
        self._declared = Declared(
            self.name,
            self.version,
            StateSchema(state),
            None if max_steps is None else positive(max_steps, "max_steps"),
            None if deadline is None else duration(deadline, name, "deadline"),
        )

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}, version {self.version!r}>"

    def check(self) -> None:
        """Raise `InvalidGraph` with a list of any flaws. A graph's first use checks it too."""
        programs_of([self])

    @overload
    def model(self, function: Callable[P, R], /, **options: Unpack[Options]) -> Node[P, R]: ...
    @overload
    def model(self, /, **options: Unpack[Options]) -> _Decorator: ...
    def model(self, function: Any = None, /, **options: Unpack[Options]) -> Any:
        """Declare a node that calls a model. After an error or a crash, it is tried again."""
        return self._work("model", options, function)

    @overload
    def tool(self, function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Node[P, R]: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> _Decorator: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Declare a node that has an effect on the world, such as a payment.

        If it is cut off, it is in doubt and is not simply repeated. Give it `read_only`,
        `idempotent` or a `reconcile` function, or else the run waits for a person.
        """
        return self._work("tool", options, function)

    @overload
    def compute(self, function: Callable[P, R], /, **options: Unpack[Options]) -> Node[P, R]: ...
    @overload
    def compute(self, /, **options: Unpack[Options]) -> _Decorator: ...
    def compute(self, function: Any = None, /, **options: Unpack[Options]) -> Any:
        """Declare a node that changes nothing outside. If it raises, its step fails."""
        return self._work("compute", options, function)

    @overload
    def flow(self, function: Callable[P, R], /, **options: Unpack[FlowOptions]) -> Node[P, R]: ...
    @overload
    def flow(self, /, **options: Unpack[FlowOptions]) -> _Decorator: ...
    def flow(self, function: Any = None, /, **options: Unpack[FlowOptions]) -> Any:
        """Declare an async node in which each `ctx.call`, `ctx.ask` and `ctx.sleep` is a step.

        The code between them may run again, so it must have no effect, and must make the same calls
        when it is given the same results.
        """
        if function is None:
            return functools.partial(self.flow, **options)
        self._add(spec := flow_spec(function, options))
        return Node(function, spec)

    def retrieve(
        self,
        name: str,
        retriever: Retriever,
        *,
        query: str | Callable[..., str],
        into: str,
        **options: Any,
    ) -> str:
        """Declare a node that looks up passages for `query`, and puts them in the field `into`."""
        ask = routing(query, "query")
        heartbeat_of(options.get("heartbeat"), name, takes_context=False)

        def body_for(retriever: Retriever) -> Body:
            return Body(retrieve_body(retriever, ask, self._declared.schema, into), name)

        spec = work_spec("retrieve", body_for(retriever), {**options, "name": name})
        spec.into, spec.body_for = into, body_for
        return self._add(spec)

    def wait(
        self,
        name: str,
        *,
        into: str | None = None,
        ask: Any = None,
        timeout: Until | None = None,
        on_timeout: Ref | None = None,
        on_error: Ref | None = None,
        mailbox: bool = False,
        allow: str | Sequence[str] | Callable[..., Sequence[str]] | None = None,
        item: bool = False,
        yields_to: str | None = None,
        on_yield: Ref | None = None,
        key: str | Callable[..., str | int | UUID] | None = None,
    ) -> str:
        """Declare a node that waits for a signal, and puts the signal's value in the field `into`.

        `ask` is the question to show, and `allow` names the roles that may answer. If `timeout`
        passes first, the run goes to `on_timeout`.

        With `mailbox`, signals may come at any time, and are kept until a step takes them. With
        `item`, each signal is one item for the list in `into`. With `key`, the wait takes the
        signal that has the same key, even one that came early. With `yields_to`, a signal in that
        mailbox withdraws the question, and the run goes to `on_yield`.
        """
        if (yields_to is None) != (on_yield is None):
            raise InvalidGraph(f"{name!r} needs yields_to and on_yield together.")
        if on_timeout is not None and timeout is None:
            raise InvalidGraph(f"The wait {name!r} has on_timeout but no timeout. Give it one.")
        if mailbox and (allow is not None or into is None):
            raise InvalidGraph(f"The mailbox {name!r} needs into=, and cannot take allow=.")
        if mailbox and key is not None:
            raise InvalidGraph(
                f"The wait {name!r} has key=, so it keeps early signals already. Remove mailbox=."
            )
        spec = WaitSpec(
            node_name(name),
            "wait",
            exits(error=on_error, timeout=on_timeout, yield_=on_yield),
            item=item,
            yields_to=yields_to,
            style="mailbox" if mailbox else "question",
            into=into,
            mailbox=name if mailbox else None,
            ask=None if ask is None else routing(ask, "ask"),
            until=None if timeout is None else until(timeout, name, "timeout"),
            allow=None if allow is None else routing(allow, "allow"),
            key=wait_key(key, name),
        )
        return self._add(spec)

    def drain(
        self, name: str, *, mailbox: str | None = None, into: str | None = None, item: bool = False
    ) -> str:
        """Declare a node that takes every signal in a mailbox at once, and never waits.

        Give `mailbox` to empty another node's mailbox, or `into` to make this node a mailbox.
        """
        if (mailbox is None) == (into is None):
            raise InvalidGraph(
                f"The drain {name!r} needs either mailbox= (the wait whose signals it takes) "
                "or into= (to be a mailbox itself)."
            )
        name = node_name(name)
        spec = WaitSpec(name, "wait", style="drain", into=into, mailbox=mailbox or name, item=item)
        return self._add(spec)

    def sleep(self, name: str, duration: Until) -> str:
        """Declare a node that waits for a duration or until a time. A function may give either."""
        end = until(duration, name, "duration")
        return self._add(WaitSpec(node_name(name), "wait", style="sleep", until=end))

    def child(
        self,
        name: str,
        graph: "Graph[Any]",
        *,
        input: Callable[..., Any] | None = None,
        output: Callable[..., Any] | None = None,
        on_error: Ref | None = None,
    ) -> str:
        """Declare a node that runs another graph as a child run, and waits for it to end.

        `input` makes the child's input, and `output` turns its final state into a patch.
        """
        if not isinstance(graph, Graph):
            raise InvalidGraph(f"The child {name!r} must be a Graph; got {graph!r:.60}.")
        spec = ChildSpec(
            node_name(name),
            "child",
            exits(error=on_error),
            graph=declared_of(graph),
            input=None if input is None else routing(input, "input"),
            output=None if output is None else routing(output, "output"),
        )
        return self._add(spec)

    @overload
    def on_failure(self, function: Callable[P, R], /, **options: Unpack[Options]) -> Node[P, R]: ...
    @overload
    def on_failure(self, /, **options: Unpack[Options]) -> _Decorator: ...
    def on_failure(self, function: Any = None, /, **options: Unpack[Options]) -> Any:
        """Declare a function that runs at least once when a run fails or a step is in doubt."""
        if function is None:
            return functools.partial(self.on_failure, **options)
        if self._declared.on_failure:
            raise InvalidGraph(f"{self.name!r} has a failure hook already. Merge the two.")
        hook = self._hook(function, options)
        self._declared.on_failure = hook.name
        return hook

    @overload
    def on_wait(self, function: Callable[P, R], /, **options: Unpack[Options]) -> Node[P, R]: ...
    @overload
    def on_wait(self, /, **options: Unpack[Options]) -> _Decorator: ...
    def on_wait(self, function: Any = None, /, **options: Unpack[Options]) -> Any:
        """Declare a function that runs for each question that a run or its children ask.

        It reads the question from `ctx.wait`, and usually tells the person who has to answer.
        """
        if function is None:
            return functools.partial(self.on_wait, **options)
        if self._declared.on_wait:
            raise InvalidGraph(f"{self.name!r} has an on_wait hook already. Merge the two.")
        if promises := sorted(options.keys() & {"idempotent", "read_only", "transactional"}):
            raise InvalidGraph(
                f"An on_wait hook is always repeated after a crash. Remove {promises[0]}=, and use "
                "ctx.key to tell a repeat."
            )
        hook = self._hook(function, options)
        self._declared.on_wait = hook.name
        return hook

    def edge(self, source: Ref, to: Ref, *, when: Callable[..., object] | None = None) -> None:
        """Go from `source` to `to`, if `when` is true of the state or is not given.

        A node's edges are tried in the order in which you declare them, and the first that fits is
        taken.
        """
        if isinstance(to, list | tuple | set):
            raise InvalidGraph("An edge leads to one node. To run several, use graph.fork.")
        edge = Edge(source, [to])
        if when is not None:
            edge.when, edge.label = routing_function(when, "when"), label(when)
        self._declared.edges.append(edge)

    def chain(self, *nodes: Ref) -> None:
        """Add an edge from each of these nodes to the next."""
        for source, to in pairwise(nodes):
            self.edge(source, to)

    def branch(self, source: Ref, choose: Callable[..., Ref], *, to: Iterable[Ref]) -> None:
        """Go to the node that `choose` returns, which must be one of `to`."""
        chooser = routing_function(choose, "choose")
        self._declared.edges.append(Edge(source, _nodes(to), label(choose), choose=chooser))

    def fork(self, source: Ref, *, to: Iterable[Ref], join: Ref, first: bool = False) -> None:
        """Start each node of `to` in parallel, and run `join` once all have reached it.

        With `first`, `join` runs as soon as one of them has reached it.
        """
        self._declared.edges.append(Edge(source, _nodes(to), join=join, first=first))

    def map(
        self,
        source: Ref,
        *,
        over: Callable[..., Iterable[Any]],
        to: Ref,
        join: Ref,
        concurrency: int | None = None,
        first: bool = False,
    ) -> None:
        """Start `to` in parallel for each item that `over` returns, and then run `join`.

        Each body reads its item from `ctx.item`. At most `concurrency` items are under way at once.
        With `first`, `join` runs as soon as one item has reached it.
        """
        edge = Edge(source, [to], label(over), join=join, first=first)
        edge.over = routing_function(over, "over")
        edge.concurrency = None if concurrency is None else positive(concurrency, "concurrency")
        self._declared.edges.append(edge)

    def limit(
        self,
        *nodes: Ref,
        pool: str | None = None,
        key: Callable[..., object] | None = None,
        concurrency: int | None = None,
        rate: int | None = None,
        per: Duration = 1,
    ) -> None:
        """Limit the steps of these nodes, of a pool or of the whole graph, across all workers.

        At most `concurrency` steps run at once, and at most `rate` start in any period of length
        `per`. If `key` is given, each value that it returns has a limit of its own.
        """
        if (concurrency is None and rate is None) or (nodes and pool):
            raise InvalidGraph("A limit needs concurrency= or rate=, for either nodes or a pool.")
        limit = Limit(list(nodes), pool, period=duration(per, self.name, "per"))
        limit.key = None if key is None else routing_function(key, "key")
        limit.concurrency = None if concurrency is None else positive(concurrency, "concurrency")
        limit.rate = None if rate is None else positive(rate, "rate")
        self._declared.limits.append(limit)

    def schedule(
        self,
        cron: str,
        *,
        tz: str = "UTC",
        input: object = None,
        name: str = "default",
        missed: Missed = "latest",
        overlap: Overlap = "skip",
        tenant: str | None = None,
        priority: int = DEFAULT_PRIORITY,
    ) -> None:
        """Start a run at each time that `cron` names, in the time zone `tz`.

        `input` may be a function of that time. `missed` says what to do after an outage, and
        `overlap` what to do if the previous run has not ended.
        """
        name = node_name(name, "A schedule's name")
        schedule = Schedule(self.name, name, cron, tz, input, missed, overlap, tenant, priority)
        add_schedule(self._declared, schedule)

    def _work(self, kind: Kind, options: Any, function: Any) -> Any:
        if function is None:
            return functools.partial(self._work, kind, options)
        if isinstance(function, str):
            raise InvalidGraph(f"To name a {kind} node, write @graph.{kind}(name={function!r}).")
        spec: WorkSpec = work_spec(kind, function, options)
        self._add(spec)
        return Node(function, spec)

    def _hook(self, function: Any, options: Any) -> Node[..., Any]:
        spec = work_spec("tool", function, {**options, "read_only": True}, duty="hook")
        self._add(spec)
        return Node(function, spec)

    def _add(self, spec: NodeSpec) -> str:
        if spec.name in self._declared.nodes:
            raise InvalidGraph(
                f"{self.name!r} has two nodes named {spec.name!r}. Rename one with name=."
            )
        self._declared.nodes[spec.name] = spec
        return spec.name


def programs_of(graphs: Iterable[Graph[Any]]) -> list[Program]:
    """These graphs, checked and in order, followed by the graphs of their children."""
    declared = []
    for graph in graphs:
        if not isinstance(graph, Graph):
            raise InvalidGraph(f"Expected a plait.Graph; got {graph!r:.60}.")
        declared.append(declared_of(graph))
    programs: dict[tuple[str, str], Program] = {}
    for each in declared:
        known = programs.get((each.name, each.version))
        if known is None:
            programs[each.name, each.version] = Program(each)
            declared += each.children
        elif known.declared is not each:
            raise InvalidGraph(
                f"Two graphs are named {each.name!r} with version {each.version!r}. "
                "Give one another name or version."
            )
    return list(programs.values())


def _nodes(to: Iterable[Ref]) -> list[Ref]:
    if isinstance(to, str) or not isinstance(to, Iterable):
        raise InvalidGraph("to= takes a list of nodes. For one node, write to=[node].")
    return list(to)


def declared_of(graph: Graph[Any]) -> Declared:
    return graph._declared  # noqa: SLF001


def add_node(graph: Graph[Any], spec: NodeSpec) -> str:
    return graph._add(spec)  # noqa: SLF001


def redeclared(graph: Graph[Any], declared: Declared) -> Graph[Any]:
    """A copy of the graph that has these declarations."""
    variant = copy.copy(graph)
    variant._declared = declared  # noqa: SLF001
    return variant
