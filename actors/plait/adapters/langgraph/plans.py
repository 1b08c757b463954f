"""What each node of a graph is, found when it is adopted. Here too is what is refused."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from plait import InvalidGraph
from plait.adapters.langgraph import private
from plait.adapters.langgraph.private import PregelNode
from plait.adapters.options import Step, tool_step
from plait.adapters.signatures import ToolSignature

AnyGraph = Pregel[Any, Any, Any, Any]

_AGENTS: Final = ("langchain.agents.factory", "langgraph.prebuilt.")  # whose edges are pure
_MIDDLEWARE: Final = "langchain.agents.middleware."
# Of LangChain's own middleware, that whose hooks are known to have no effect:
_HOOKS: Final = {
    "human_in_the_loop": "compute",
    "model_call_limit": "compute",
    "pii": "compute",
    "todo": "compute",
    "tool_call_limit": "compute",
    "model_router": "model",
    "summarization": "model",
}
_ADD_NO_TOOLS: Final = ("human_in_the_loop", "pii", "tool_error", "tool_retry")
_REFUSED: Final = {
    "auto_mode": "calls a model outside any step. Use approval in steps=.",
    "tool_emulator": "calls a model outside any step. Call that model in a fake tool.",
    "shell_tool": "keeps a live shell in the state. Write a tool that starts one for each call.",
}


@dataclass(frozen=True)
class NodePlan:
    name: str
    node: PregelNode
    kind: str | None  # of its step; None if it runs in the flow
    inner: "Plan | ToolNode | None"  # what runs there, unless it is an entrypoint or START
    is_sync: bool  # it has middleware that is written only for `invoke`
    edges: str | None  # the name of a step for its conditional edges, if they are the user's
    is_stock: bool = False  # it is an agent's model node, with no middleware to change the state


class Plan:
    def __init__(self, graph: AnyGraph) -> None:
        _check_graph(graph)
        self.graph = graph
        is_state_graph = isinstance(graph, CompiledStateGraph)
        self.is_entrypoint = not is_state_graph and private.PREVIOUS in graph.channels
        self.nodes = [self._plan(name, node) for name, node in graph.nodes.items()]

    def all_nodes(self) -> Iterator[tuple["Plan", NodePlan]]:
        for each in self.nodes:
            yield self, each
            if isinstance(each.inner, Plan):
                yield from each.inner.all_nodes()

    def steps(self) -> dict[str, Step]:
        steps: dict[str, Step] = {}
        for _, each in self.all_nodes():
            if isinstance(each.inner, ToolNode):
                for name, tool in each.inner.tools_by_name.items():
                    steps[name] = tool_step(ToolSignature(schema_of(tool)))
            if each.kind:
                steps[each.name] = Step(each.kind, True, None)
            elif each.edges:
                steps.setdefault(each.edges, Step("compute", True))
        return steps

    def finds_tools(self) -> bool:
        return any(plan.is_entrypoint or _may_add_tools(n.inner) for plan, n in self.all_nodes())

    def _plan(self, name: str, node: PregelNode) -> NodePlan:
        core, edges = innermost(node.bound), self._edges(name)
        _check_middleware(core)
        if isinstance(core, Pregel | ToolNode) or self.is_entrypoint or name == START:
            if node.timeout:
                raise InvalidGraph(
                    f"{name!r} has a timeout, but has several steps, and a run may wait in it for "
                    'days. Remove it, and use steps={NAME: {"timeout": …}} or a run\'s deadline=.'
                )
            if isinstance(core, ToolNode):
                wrap, awrap = private.tool_wrappers(core)
                is_sync = bool(wrap) and (awrap is None or _lacks_async(awrap))
                return NodePlan(name, node, None, core, is_sync, edges)
            inner = Plan(core) if isinstance(core, Pregel) else None
            return NodePlan(name, node, None, inner, False, edges)
        if any(getattr(each, "checkpointer", None) is True for each in node.subgraphs):
            raise InvalidGraph(
                f"The node {name!r} invokes a graph with checkpointer=True, whose memory would be "
                "lost. Add that graph as a node of its own."
            )
        is_sync = _module_of(core).startswith(_AGENTS) and _lacks_async(core.afunc)
        is_stock = _module_of(core) == _AGENTS[0] and not any(private.methods_behind(core.afunc))
        return NodePlan(name, node, _kind(core), None, is_sync, edges, is_stock)

    def _edges(self, name: str) -> str | None:
        graph = self.graph
        branches = graph.builder.branches if isinstance(graph, CompiledStateGraph) else {}
        for edge, branch in branches.get(name, {}).items():
            if not _module_of(branch.path).startswith(_AGENTS):
                return edge
        return None


def schema_of(tool: BaseTool) -> dict[str, Any]:
    with suppress(Exception):  # a tool that no model is shown need not have one
        return dict(convert_to_openai_tool(tool)["function"]["parameters"])
    return {}


def innermost(runnable: Any) -> Any:
    """Beneath `with_fallbacks`, `with_retry` and `with_config`."""
    return innermost(getattr(runnable, part)) if (part := _wrapped(runnable)) else runnable


def with_innermost(runnable: Any, other: Any) -> Any:
    if (part := _wrapped(runnable)) is None:
        return other
    return runnable.model_copy(update={part: with_innermost(getattr(runnable, part), other)})


def _wrapped(runnable: Any) -> str | None:
    if isinstance(runnable, RunnableWithFallbacks):
        return "runnable"
    return "bound" if isinstance(runnable, RunnableBindingBase) else None


def _check_graph(graph: AnyGraph) -> None:
    if graph.cache is not None:
        raise InvalidGraph(
            f"{graph.name!r} has a cache, which may answer otherwise when a run is replayed. "
            "Leave out cache=, and look in the cache inside the node or the task."
        )
    if graph.step_timeout is not None:
        raise InvalidGraph(
            f"{graph.name!r} has a step_timeout, which would give up a tool that is in doubt. "
            'Remove it, and use steps={NAME: {"timeout": …}}.'
        )


def _check_middleware(core: Any) -> None:
    own = [getattr(core, "func", None)]
    hooks = private.tool_wrappers(core) if isinstance(core, ToolNode) else own
    for kind in (type(each.__self__) for hook in hooks for each in private.methods_behind(hook)):
        if why := _REFUSED.get(kind.__module__.removeprefix(_MIDDLEWARE)):
            raise InvalidGraph(f"{kind.__name__} {why}")


def _module_of(runnable: Any) -> str:
    function = getattr(runnable, "func", None) or getattr(runnable, "afunc", None)
    owner = type(function.__self__) if hasattr(function, "__self__") else function  # type: ignore[union-attr]
    return getattr(owner, "__module__", None) or ""


def _kind(core: Any) -> str:
    module = _module_of(core)
    if isinstance(core, BaseLanguageModel) or module.startswith(_AGENTS):
        return "model"
    return _HOOKS.get(module.removeprefix(_MIDDLEWARE), "tool") if _MIDDLEWARE in module else "tool"


def _lacks_async(function: Callable[..., Any]) -> bool:
    """The base class's async hooks only raise."""
    names = (each.__qualname__ for each in private.methods_behind(function))
    return any(each.startswith("AgentMiddleware.awrap_") for each in names)


def _may_add_tools(node: Any) -> bool:
    wrappers = [*filter(None, private.tool_wrappers(node))] if isinstance(node, ToolNode) else []
    owners = [type(m.__self__).__module__ for w in wrappers for m in private.methods_behind(w)]
    are_known = owners and all(each.removeprefix(_MIDDLEWARE) in _ADD_NO_TOOLS for each in owners)
    return bool(wrappers) and not are_known
