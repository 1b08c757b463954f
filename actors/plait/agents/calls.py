"""The tools' side of an agent. Each call of a turn is a strand, and ends with a result."""

import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Final

from pydantic_core import to_json

from plait.agents.messages import CONFIRMED, ToolCall, open_calls, result
from plait.agents.results import as_text, drain, drain_async
from plait.agents.state import Conversation, Verdict
from plait.agents.tools import Approval, Tool, takes_state
from plait.graph.callables import call_with, layers
from plait.graph.context import Context
from plait.graph.functions import is_async, is_async_generator, is_generator
from plait.graph.outcomes import NOT_DONE, Fail, Retry
from plait.protocol.errors import InvalidValue, PlaitError
from plait.protocol.values import clean_text

DONE: Final = "inbox"  # the node at which the strands join

Patch = dict[str, Any]


class CallApproval(Approval):
    """An approval whose functions have given their roles for one call."""

    allow: str | Sequence[str] | None
    escalate_to: str | Sequence[str] | None


class CallHandler:
    def __init__(self, tools: dict[str, Tool], nodes: dict[str, str]) -> None:
        self._tools, self._nodes = tools, nodes

    def dispatch(self, state: Conversation, ctx: Context) -> Patch:
        call: ToolCall = ctx.item
        tool = self._tools.get(call["name"])
        if tool is None:
            known = ", ".join(self._tools) or "none"
            return _mistake(call, f"There is no tool {call['name']!r}. The tools are: {known}.")
        try:
            arguments = tool.parse(call["arguments"])
        except InvalidValue as error:
            return _mistake(call, f"Not run, because of its arguments: {error}. Call it again.")
        approval = tool.approval
        asks = approval and (approval.when is None or call_with(approval.when, arguments, ctx))
        return {"call": call, "next": "approval" if asks else self._nodes[tool.name]}

    def approval(self, state: Conversation) -> CallApproval:
        """With the roles for this call. One that a deploy has since dropped is still asked for."""
        tool = self._tools.get(_call(state)["name"])
        if tool is None or (approval := tool.approval) is None:
            return CallApproval()
        allow, later = (_roles(r, tool, state) for r in (approval.allow, approval.escalate_to))
        return CallApproval(**vars(approval) | {"allow": allow, "escalate_to": later})

    def question(self, state: Conversation) -> dict[str, Any]:
        call = _call(state)
        return {"tool": call["name"], "arguments": call["arguments"]}

    def judge(self, state: Conversation) -> Patch:
        call, verdict = _call(state), state.verdict
        verdict = verdict if isinstance(verdict, Verdict) else Verdict(approve=verdict is True)
        if not verdict.approve:
            return _refused(call, f"Not run: a person rejected it. {verdict.reason}".strip())
        if call["name"] not in self._tools:
            return _refused(call, "Not run: the tool has been withdrawn.")
        if verdict.arguments is None:
            return {"next": self._nodes[call["name"]]}
        try:
            self._tools[call["name"]].parse(verdict.arguments)
        except InvalidValue as error:
            return _refused(call, f"Not run: a person edited it, and the edit is invalid: {error}.")
        return {"call": call | {"arguments": verdict.arguments}, "next": self._nodes[call["name"]]}


def _roles(given: Any, tool: Tool, state: Conversation) -> Any:
    if not callable(given):
        return given
    if takes_state(given, tool):
        roles = given(state)
    else:
        roles = call_with(given, tool.parse(_call(state)["arguments"]), None)
    if not roles:  # which must not come to mean anyone
        raise InvalidValue(
            f"The function that gives the roles for {tool.name!r} gave none. "
            'Return a role, or "*" for anyone.'
        )
    return roles


def tool_body(tool: Tool, function: Callable[..., Any], *, reconciles: bool = False) -> Any:
    """A node's body that calls `function`: in a thread, unless it is async."""

    def begin(state: Conversation, ctx: Context) -> Any:
        try:
            arguments = tool.parse(_call(state)["arguments"])
        except InvalidValue as error:  # a deploy has changed the tool since the call was checked
            if reconciles:
                return None
            why = f"its arguments no longer fit: {error}"
            # `Fail` would also speak for an earlier attempt, which may have acted.
            raise (Fail(why) if ctx.attempt == 1 else Retry(why, after=0)) from None
        return call_with(function, arguments, ctx)

    def end(state: Conversation, value: Any) -> Any:
        if reconciles and (value is None or value is NOT_DONE):
            return value
        try:
            return _answered(state, drain(value))
        except (Fail, Retry) as error:
            if is_generator(layers(function)[-1]) or tool.policy.get("read_only"):
                raise
            raise PlaitError(
                f"An iterator that the tool returned raised {error!r}, "
                "which does not say whether the tool had already acted."
            ) from error

    async def awaited(state: Conversation, value: Any) -> Any:
        return end(state, await drain_async(value))

    async def async_body(state: Conversation, ctx: Context) -> Any:
        return await awaited(state, begin(state, ctx))

    def body(state: Conversation, ctx: Context) -> Any:
        value = begin(state, ctx)
        later = inspect.isawaitable(value) or isinstance(value, AsyncIterator)
        return awaited(state, value) if later else end(state, value)

    return async_body if is_async(function) or is_async_generator(function) else body


def query(state: Conversation) -> str:
    arguments = _call(state)["arguments"]
    return arguments if isinstance(arguments, str) else str(arguments["query"])


def found(state: Conversation) -> Patch:
    passages = (f"[{passage.source}]\n{passage.text}" for passage in state.passages)
    return _answered(state, "\n\n".join(passages) or "Nothing was found.")


def failed(state: Conversation, ctx: Context) -> Patch:
    """Only for a definite failure. A call in doubt stays in doubt, and never comes here."""
    return _refused(_call(state), f"It failed. {ctx.error}")


def confirmed(state: Conversation) -> Patch:
    """After a person has resolved a doubt, saying that the call had its effect."""
    if _call(state) not in open_calls(state.messages):  # they wrote its message themselves
        return {}
    return _answered(state, f"{CONFIRMED} {state.result or ''}".strip())


def expired(state: Conversation) -> Patch:
    return _refused(_call(state), "Not run: nobody approved it in time.")


def skipped(state: Conversation) -> Patch:
    why = "Not run: a new message came first. Read it, and call again if that is still wanted."
    return _refused(_call(state), why)


def _call(state: Conversation) -> ToolCall:
    assert state.call
    return state.call


def _answered(state: Conversation, value: Any) -> Patch:
    text = "Done." if value is None else as_text(value)
    if isinstance(state.verdict, Verdict) and state.verdict.arguments is not None:
        edited = to_json(state.verdict.arguments).decode()
        text = f"A person changed the arguments to {edited}.\n{text}"
    return {"messages": [result(_call(state), text)], "next": DONE}


def _refused(call: ToolCall, why: str) -> Patch:
    return {"messages": [result(call, clean_text(why), is_error=True)], "next": DONE}


def _mistake(call: ToolCall, why: str) -> Patch:
    return _refused(call, why) | {"mistakes": 1}
