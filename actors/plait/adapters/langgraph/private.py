"""Every use of what LangGraph and LangChain do not promise to keep."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count, islice
from traceback import walk_tb
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, Final
from uuid import UUID

import langgraph._internal._constants as names
import langgraph.pregel._algo as algorithm
import langgraph.pregel._retry as retries
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph._internal._serde import build_serde_allowlist
from langgraph._internal._typing import MISSING as MISSING
from langgraph.channels import BaseChannel
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.pregel import Pregel, main
from langgraph.pregel._call import get_runnable_for_task as get_runnable_for_task
from langgraph.pregel._messages import ensure_message_ids
from langgraph.pregel._read import PregelNode as PregelNode
from langgraph.pregel.protocol import StreamProtocol

# The keys of a task's `configurable`:
CALL: Final = names.CONFIG_KEY_CALL
NAMESPACE: Final = names.CONFIG_KEY_CHECKPOINT_NS
RUNTIME: Final = names.CONFIG_KEY_RUNTIME
SEND: Final = names.CONFIG_KEY_SEND

# Channels:
PREVIOUS: Final = names.PREVIOUS
RESUME: Final = names.RESUME
TASKS: Final = names.TASKS

Writes = list[tuple[str, Any]]


# With it, a graph keeps the stream writer of the runtime that it is given.
SILENT: Final = {names.CONFIG_KEY_STREAM: StreamProtocol(lambda _: None, set())}


def own_task(
    config: RunnableConfig, saver: Any, answered: list[Any], answers: dict[str, Any] | None
) -> dict[str, Any]:
    """The `configurable` of a task like this one, but the same in every process.

    Of the `answers`, one that is for the task itself is added to `answered`.
    """
    own, pad = config["configurable"], config["configurable"][names.CONFIG_KEY_SCRATCHPAD]
    task, earlier = "step", [("step", RESUME, answered)]
    namespace = f"{config['metadata']['langgraph_node']}{names.NS_END}{task}"
    pad = algorithm._scratchpad(None, earlier, task, namespace, answers, pad.step, pad.stop)  # noqa: SLF001
    return own | {
        NAMESPACE: namespace,
        SEND: lambda _: None,
        names.CONFIG_KEY_SCRATCHPAD: pad,
        names.CONFIG_KEY_CHECKPOINTER: saver,
        names.CONFIG_KEY_CHECKPOINT_MAP: {},
        names.CONFIG_KEY_RESUMING: answers is not None,
        names.CONFIG_KEY_RESUME_MAP: answers,
    }


def beneath(config: RunnableConfig, place: str) -> dict[str, Any]:
    """What gives a subgraph's checkpoints this place, whichever subgraph starts first."""
    own = config["configurable"]
    pad = replace(own[names.CONFIG_KEY_SCRATCHPAD], subgraph_counter=lambda: 0)
    return {NAMESPACE: f"{own[NAMESPACE]}{names.NS_SEP}{place}", names.CONFIG_KEY_SCRATCHPAD: pad}


def with_answers(config: RunnableConfig, answers: list[Any], on_subgraph: Any) -> dict[str, Any]:
    """What makes a task's `interrupt` calls return these, in turn."""
    pad = config["configurable"][names.CONFIG_KEY_SCRATCHPAD]
    counters = {"interrupt_counter": count().__next__, "subgraph_counter": on_subgraph}
    return {names.CONFIG_KEY_SCRATCHPAD: replace(pad, resume=list(answers), **counters)}


def channels_of(config: RunnableConfig) -> Mapping[str, Any]:
    """Those of the graph that this task is in."""
    return config["configurable"][names.CONFIG_KEY_READ].args[1]  # type: ignore[no-any-return]


def readers(config: RunnableConfig, writes: Writes, copy: Callable[[Any], Any]) -> dict[str, Any]:
    """What makes a task read copies of the state, to which its edges apply these `writes`."""
    own = config["configurable"]
    pad, channels, managed, task = own[names.CONFIG_KEY_READ].args

    def read(pad: Any, channels: Any, select: Any, fresh: bool = False) -> Any:
        wanted = [select] if isinstance(select, str) else select
        twins = {name: channels[name].twin(copy) for name in wanted if name in channels}
        own_task = task._replace(writes=writes)
        return algorithm.local_read(pad, twins, managed, own_task, select, fresh)

    read_state = own.get(names.CONFIG_KEY_READ_STATE)
    return {
        names.CONFIG_KEY_READ: partial(read, pad, channels),  # a ToolNode uses its arguments
        names.CONFIG_KEY_READ_STATE: read_state and (lambda: copy(read_state())),
    }


def with_message_ids(channel: BaseChannel[Any, Any, Any], value: Any, seed: UUID) -> Any:
    """If LangGraph knows it for a channel of messages, it derives their ids from the seed."""
    writes = [("channel", value)]
    ensure_message_ids({"channel": channel}, writes, input_run_id=seed)
    return writes[0][1]


def classes_of_state(graph: Pregel[Any, Any, Any, Any], schemas: list[Any]) -> set[tuple[str, ...]]:
    """By module and name. Messages are among them."""
    return build_serde_allowlist(schemas=schemas, channels=graph.channels)


def as_context(schema: Any, given: Any) -> Any:
    return main._coerce_context(schema, given)  # noqa: SLF001


def should_retry(policy: Any, error: Exception) -> bool:
    return retries._should_retry_on(policy, error)  # noqa: SLF001


# Tools


def tool_wrappers(node: ToolNode) -> tuple[Any, Any]:
    """Its middleware, for `invoke` and for `ainvoke`."""
    return node._wrap_tool_call, node._awrap_tool_call  # noqa: SLF001


def methods_behind(function: Any, seen: set[int] | None = None) -> Iterator[MethodType]:
    """`create_agent` keeps its middleware only in closures."""
    seen = set() if seen is None else seen
    if isinstance(function, MethodType):
        yield function
    elif isinstance(function, FunctionType) and id(function) not in seen:
        seen.add(id(function))
        for cell in function.__closure__ or ():
            try:
                yield from methods_behind(cell.cell_contents, seen)
            except ValueError:  # it is empty
                continue


def around_each_call(node: ToolNode, around: Callable[..., Awaitable[Any]]) -> ToolNode:
    """A copy, in which `around(call, input_type, runtime)` stands for middleware and tool."""
    twin: Any = copy(node)
    twin.afunc, twin._arun_one = twin._afunc, around  # noqa: SLF001
    return twin  # type: ignore[no-any-return]


def beneath_handlers(
    node: ToolNode, run: Callable[[ToolCallRequest], Any], *, sync: bool
) -> Callable[..., Any]:
    """Makes one call as the node does, but where it would invoke the tool, it calls `run`."""
    twin: Any = copy(node)
    method = "_execute_tool_sync" if sync else "_execute_tool_async"

    def execute(request: ToolCallRequest, *rest: Any) -> Any:
        if request.tool is not None:
            injected(node, request)  # a missing store is to be found before the step
            stand_in: Any = SimpleNamespace(invoke=lambda *_, real=request: run(real))
            stand_in.ainvoke = stand_in.invoke
            request = request.override(tool=stand_in)
        return getattr(type(node), method)(twin, request, *rest)

    setattr(twin, method, execute)
    twin._inject_tool_args = lambda call, *_: call  # noqa: SLF001
    return twin._run_one if sync else twin._arun_one  # type: ignore[no-any-return]  # noqa: SLF001


async def execute_unhandled(node: ToolNode, request: ToolCallRequest) -> Any:
    """What the tool itself returns or raises."""
    twin: Any = copy(node)
    twin._handle_tool_errors = False  # noqa: SLF001
    twin._normalize_tool_response = lambda response, *_: response  # noqa: SLF001
    return await twin._execute_tool_async(request, "dict", request.runtime.config)  # noqa: SLF001


def injected(node: ToolNode, request: ToolCallRequest) -> Mapping[str, Any]:
    """The arguments that the tool gets: the model's, and the state, store or runtime."""
    return node._inject_tool_args(request.tool_call, request.runtime, request.tool)["args"]  # noqa: SLF001


def sees_state(node: ToolNode, tool: BaseTool) -> bool:
    known = node._injected_args.get(tool.name)  # noqa: SLF001
    return known is None or bool(known.state or known.runtime)


def is_from_arguments(error: Exception) -> bool:
    """Whether a tool raised it over its arguments, before its own code began."""
    places = (frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__))
    return next(islice(places, 1, None), None) == "_to_args_and_kwargs"


def parse_arguments(tool: BaseTool, arguments: Mapping[str, Any], id: str | None) -> dict[str, Any]:
    return tool._to_args_and_kwargs(dict(arguments), id)[1]  # noqa: SLF001
