"""`agent`: the tool loop, as an ordinary graph.

START -> inbox -> think -> one strand for each call -> inbox ...
                    |      dispatch -> (approval -> escalation -> judge) -> the tool
                    +-> END, or in a chat the wait for the next message
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Final

from pydantic import create_model

from plait.agents import calls
from plait.agents.base import Model
from plait.agents.providers import model_for
from plait.agents.state import Conversation
from plait.agents.tools import Tool, timeouts_of, tool
from plait.agents.turns import Turns
from plait.graph.graph import Graph
from plait.graph.nodes import positive
from plait.graph.state.stand_ins import for_pydantic
from plait.protocol.durations import Duration
from plait.protocol.errors import InvalidGraph
from plait.protocol.names import END, START

_MAILBOX: Final = "message"
_OWN_NODES: Final = {
    *("inbox", "think", "shorten", "budget", "unanswered", _MAILBOX, "dispatch", "approval"),
    *("escalation", "judge", "expired", "skipped", "failed", "found", "confirmed", "stuck"),
}
_NODE_OPTIONS: Final = (
    "read_only",
    "idempotent",
    "pool",
    "timeout",
    "heartbeat",
    "attempts",
    "backoff",
    "fails_on",
)


def agent(
    name: str,
    model: Model | str,
    *,
    tools: Iterable[Tool | Callable[..., Any] | Iterable[Tool]] = (),
    system: str | Callable[[Any], str | Awaitable[str]] | None = None,
    output: type[Any] | None = None,
    chat: bool = False,
    budget: float | None = None,
    max_turns: int = 50,
    max_mistakes: int = 3,
    max_messages: int | None = None,
    summarize: Model | str | bool = False,
    attempts: int = 5,
    backoff: Duration = 1,
    timeout: Duration | None = "10m",
    state: type[Conversation] = Conversation,
    version: str = "1",
) -> Graph[Conversation]:
    """A graph in which each model call and each tool call is a durable step of its own.

    Its input is a `prompt` or `messages`, and its mailbox is `message`. It ends with an `answer`,
    or with `chat` waits for the next message. `attempts`, `backoff` and `timeout` are the model's.
    """
    model, offered = model_for(model), _by_name(tools)
    summarizer = model if summarize is True else model_for(summarize) if summarize else None
    if budget is not None:
        _check_budget(budget, [model, summarizer or model])
    if type(max_mistakes) is not int or max_mistakes < 0:
        raise InvalidGraph("max_mistakes must be a whole number, 0 or more.")
    if summarize and max_messages is None:
        raise InvalidGraph("summarize needs max_messages, the length at which to do it.")
    if not (isinstance(state, type) and issubclass(state, Conversation)):
        raise InvalidGraph("An agent's state must be a subclass of plait.agents.Conversation.")
    _check_fields(state)
    if output is not None:
        typed: Any = (for_pydantic(output) | None, None)
        state = create_model(state.__name__, __base__=state, output=typed)
    turns = Turns(
        model,
        list(offered.values()),
        system,
        output,
        budget,
        positive(max_turns, "max_turns"),
        max_mistakes,
        None if max_messages is None else positive(max_messages, "max_messages"),
        summarizer,
        chat,
    )
    graph = Graph(name, state, version=version, max_steps=None)
    options: Any = {"attempts": attempts, "backoff": backoff, "timeout": timeout}

    graph.model(turns.think, **options)
    if chat:
        graph.wait(_MAILBOX, into="inbox", mailbox=True, item=True, ask=lambda s: s.answer)
        graph.edge(START, _MAILBOX, when=_has_no_input)
        graph.edge(_MAILBOX, "inbox")
    else:
        graph.drain(_MAILBOX, into="inbox", item=True)
        graph.edge(_MAILBOX, "inbox", when=lambda s: s.inbox)
        graph.edge(_MAILBOX, END)
    graph.edge(START, graph.drain("inbox", mailbox=_MAILBOX))
    graph.edge("inbox", graph.compute(turns.stuck), when=turns.why_stuck)
    graph.edge("stuck", "inbox")
    if max_messages is not None:
        graph.edge("inbox", graph.model(turns.shorten, **options), when=turns.is_crowded)
        graph.edge("shorten", "think")
    graph.edge("inbox", "think")
    if budget is not None:
        graph.wait("budget", into="budget", ask=lambda s: f"{s.spent:.4g} is spent. Add how much?")
        graph.edge("think", "budget", when=lambda s: s.spent is not None)
        graph.edge("budget", "inbox")
    graph.edge("think", _MAILBOX, when=lambda s: not s.calls)
    graph.map("think", over=lambda s: s.calls, to="dispatch", join=calls.DONE)
    _add_calls(graph, offered)
    return graph


def _check_fields(state: type[Conversation]) -> None:
    theirs = [each for each in state.__mro__ if each not in Conversation.__mro__]
    names = {name for each in theirs for name in inspect.get_annotations(each)}
    if taken := names & (Conversation.model_fields.keys() - {"output"}):
        raise InvalidGraph(f"The agent uses the field {min(taken)!r} itself. Rename yours.")


def _check_budget(budget: object, models: list[Model]) -> None:
    if not isinstance(budget, int | float) or not budget >= 0:
        raise InvalidGraph(f"A budget is an amount of money, such as 0.5; got {budget!r:.40}.")
    if any(each.price is None for model in models for each in (model, *model.fallbacks)):
        raise InvalidGraph("A budget needs prices. Give each model price=Price(input, output).")


def _has_no_input(state: Conversation) -> bool:
    return not state.prompt and (not state.messages or state.messages[-1]["role"] != "user")


def _add_calls(graph: Graph[Conversation], tools: dict[str, Tool]) -> None:
    nodes = {name: f"tool.{name}" if name in _OWN_NODES else name for name in tools}
    handler, endings = calls.CallHandler(tools, nodes), set[Callable[..., Any]]()
    for name, each in tools.items():
        endings |= _add_tool(graph, nodes[name], each)
    onward = [*nodes.values(), calls.DONE]
    graph.compute(handler.dispatch)
    if any(each.approval for each in tools.values()):
        _add_approvals(graph, handler)
        graph.branch("judge", lambda s: s.next, to=onward)
        onward, endings = [*onward, "approval"], endings | {calls.expired, calls.skipped}
    graph.branch("dispatch", lambda s: s.next, to=onward)
    for ending in sorted(endings, key=lambda function: function.__name__):
        graph.edge(graph.compute(ending), calls.DONE)


def _add_tool(graph: Graph[Conversation], node: str, tool: Tool) -> set[Callable[..., Any]]:
    """Returns the endings that it leads to."""
    policy: dict[str, Any] = dict(tool.policy)
    options: dict[str, Any] = {name: policy[name] for name in _NODE_OPTIONS if name in policy}
    endings: set[Callable[..., Any]] = set()
    if policy.get("when_failed") != "fail_run":
        options["on_error"] = "failed"
        endings.add(calls.failed)
    if tool.retriever is not None:
        del options["read_only"]
        graph.retrieve(node, tool.retriever, query=calls.query, into="passages", **options)
        graph.edge(node, "found")
        return endings | {calls.found}
    if not policy.get("read_only"):
        options |= {"yields_to": _MAILBOX, "on_yield": "skipped"}
        endings |= {calls.skipped, calls.confirmed}
        graph.edge(node, "confirmed", when=_was_resolved)
    declared = graph.tool(calls.tool_body(tool, tool.function), name=node, **options)
    if "reconcile" in policy:
        check = calls.tool_body(tool, policy["reconcile"], reconciles=True)
        declared.reconcile(check, grace=policy.get("grace", 30))
    graph.edge(node, calls.DONE)
    return endings


def _was_resolved(state: Conversation) -> bool:
    return state.next != calls.DONE


def _add_approvals(graph: Graph[Conversation], handler: calls.CallHandler) -> None:
    """A verdict stays within the strand of the call that it was asked about."""
    asked: Any = {"into": "verdict", "ask": handler.question}
    asked |= {"yields_to": _MAILBOX, "on_yield": "skipped"}
    graph.wait(
        "approval",
        allow=lambda s: handler.approval(s).allow or "*",
        timeout=lambda s: timeouts_of(handler.approval(s))[0],
        on_timeout="unanswered",
        **asked,
    )
    graph.compute(lambda: None, name="unanswered")
    graph.edge("unanswered", "escalation", when=lambda s: handler.approval(s).escalate_to)
    graph.edge("unanswered", "expired")
    graph.wait(
        "escalation",
        allow=lambda s: handler.approval(s).escalate_to or "*",
        timeout=lambda s: timeouts_of(handler.approval(s))[1],
        on_timeout="expired",
        **asked,
    )
    graph.compute(handler.judge)
    graph.edge("approval", "judge")
    graph.edge("escalation", "judge")


def _by_name(given: Iterable[Any]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for part in given if isinstance(given, Iterable) else [given]:
        if hasattr(part, "tool_call_schema"):
            raise InvalidGraph(f"Wrap the LangChain tool {part.name!r}: langchain_tool(it, …).")
        for each in part if isinstance(part, Iterable) else [part]:
            if not callable(each):
                raise InvalidGraph(f"tools= takes a list of tools or functions; got {part!r:.60}.")
            made = each if isinstance(each, Tool) else tool(each)
            if tools.setdefault(made.name, made) is not made:
                raise InvalidGraph(f"The agent has two tools named {made.name!r}. Rename one.")
    return tools
