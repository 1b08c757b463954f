"""Checking a call that the model has made, and seeing whether a person has to approve it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NotRequired

from plait.agents.loop.delegates import Handoff
from plait.agents.loop.team import Team
from plait.agents.loop.toolbox import Listed
from plait.agents.messages import Message, ToolCall
from plait.agents.tools import Tool, takes_state
from plait.graph.callables import call_with
from plait.graph.context import Context
from plait.graph.outcomes import WithResult
from plait.protocol.errors import InvalidValue


class Vetted(ToolCall):
    """A call, and what is to become of it. The model's step has a list of these as its result."""

    node: NotRequired[str]
    remote: NotRequired[dict[str, Any]]  # see `Listed`
    asks: NotRequired[bool]
    unchecked: NotRequired[bool]  # it takes a step of its own to check it
    handoff: NotRequired[str]
    mistake: NotRequired[str]
    told: NotRequired[Message]  # the result that it had when its run was converted


def routed(call: ToolCall, offered: dict[str, Listed], prefix: str) -> Vetted:
    vetted = Vetted(id=call["id"], name=call["name"], arguments=call["arguments"])
    if (listed := offered.get(call["name"])) is None:
        known = ", ".join(offered) or "none"
        vetted["mistake"] = f"There is no tool {call['name']!r}. The tools are: {known}."
    elif isinstance(listed.tool, Handoff):
        vetted["handoff"] = listed.tool.agent
    else:
        vetted["node"] = prefix + listed.node
        if listed.remote:
            vetted["remote"] = listed.remote
    return vetted


async def vet(call: ToolCall, offered: dict[str, Listed], prefix: str, ctx: Context) -> Vetted:
    vetted: Any = routed(call, offered, prefix)
    if "node" in vetted:
        try:
            vetted |= await _check(offered[call["name"]].tool, call, ctx)
        except Exception:  # in the user's code; it is raised again where it costs no reply
            vetted["unchecked"] = True
    done: Vetted = vetted
    return done


async def dispatch(team: Team, ctx: Context) -> WithResult:
    """The step that checks a call which the model's step could not, or which a person edited."""
    call = ctx.item
    listed = (await team.owner(call["node"]).agent.toolbox.listed()).get(call["name"])
    if listed is None:
        return WithResult({}, {"mistake": "Not run: the tool has been withdrawn."})
    if not call.get("edited"):
        return WithResult({}, await _check(listed.tool, call, ctx))
    try:
        listed.tool.parse(call["arguments"])
    except InvalidValue as error:
        why = f"Not run: a person edited it, and the edit is invalid: {error}."
        return WithResult({}, {"mistake": why})
    return WithResult({}, {"asks": True} if _needs_others(listed.tool, call) else {})


def roles_for(function: Callable[..., Any], tool: Tool, state: Any, arguments: Any) -> Any:
    """Those that an approval's function gives for a call."""
    if takes_state(function, tool):
        roles = function(state)
    else:
        roles = call_with(function, tool.parse(arguments), None)
    if not roles:  # which must not come to mean anyone
        raise InvalidValue(
            f"The function that gives the roles for {tool.name!r} gave none. "
            'Return a role, or "*" for anyone.'
        )
    return roles


def _needs_others(tool: Tool, call: dict[str, Any]) -> bool:
    """Whether whoever made the edit may lack the role to approve the call as it now is."""
    approval, shown = tool.approval, call["approved"]
    given = approval and (approval.escalate_to if shown["escalated"] else approval.allow)
    if not callable(given) or takes_state(given, tool):
        return False
    found = (roles_for(given, tool, None, each["arguments"]) for each in (shown, call))
    before, after = ({roles} if isinstance(roles, str) else {*roles} for roles in found)
    return not ("*" in after or before <= after)


async def _check(tool: Tool, call: ToolCall, ctx: Context) -> dict[str, Any]:
    try:
        arguments = tool.parse(call["arguments"])
    except InvalidValue as error:
        return {"mistake": f"Not run, because of its arguments: {error}. Call it again."}
    if (approval := tool.approval) and approval.when:
        own = replace(ctx, item=call)
        asks = await asyncio.to_thread(call_with, approval.when, arguments, own)
        return {"asks": True} if asks else {}
    return {"asks": True} if approval else {}
