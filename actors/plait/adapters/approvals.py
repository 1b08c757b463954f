"""Asking a person about a call, under the same waits and with the same answers as `agent()`."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from plait import CallFailed, Context, InvalidValue
from plait.adapters.signatures import needs
from plait.agents import Approval, Verdict
from plait.agents.tools import timeouts_of
from plait.graph.callables import call_with


@dataclass(frozen=True)
class _Parameters:
    """Puts the tool's schema in the answer's, so that a form can check an edit before it counts."""

    text: str  # as JSON, or else its references would be taken for the answer's own

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        return {**handler(core), "x-parameters": self.text}


def needed(
    option: Any, arguments: Mapping[str, Any], optional: Collection[str], ctx: Context
) -> Approval | None:
    """A function cannot excuse a call by an argument that it does not see, such as a long one."""
    if not option:
        return None
    when = option if callable(option) else None
    approval = option if isinstance(option, Approval) else Approval(when=when)
    if approval.when is None or needs(approval.when) - {*arguments, *optional}:
        return approval
    return approval if call_with(approval.when, arguments, ctx) else None


async def ask(
    ctx: Context,
    approval: Approval,
    tool: str,
    arguments: Mapping[str, Any],
    read: Mapping[str, Any],
    id: str,
    schema: Mapping[str, Any] | None = None,
) -> Verdict | None:
    """None if nobody answered in time. People see the `arguments`, and functions get `read`."""
    kind: Any = bool | Verdict
    if schema:
        kind = Annotated[kind, _Parameters(json.dumps(schema, default=str))]
    first, second = timeouts_of(approval)
    rounds = [("approval", approval.allow, first)]
    if approval.escalate_to:
        rounds.append(("escalation", approval.escalate_to, second))
    for name, roles, timeout in rounds:
        try:
            answer = await ctx.ask(
                name,
                {"tool": tool, "arguments": dict(arguments)},
                answer=kind,
                allow=_roles(roles, tool, read),
                timeout=timeout,
                id=f"{name} of {id}",
            )
        except CallFailed as failed:
            if not failed.timed_out:
                raise
        else:
            return answer if isinstance(answer, Verdict) else Verdict(approve=answer)
    return None


def _roles(given: Any, tool: str, arguments: Mapping[str, Any]) -> Any:
    if not callable(given):
        return given
    if roles := call_with(given, arguments, None):
        return roles
    raise InvalidValue(  # which must not come to mean anyone
        f"The function that gives the roles for {tool!r} gave none. "
        'Return a role, or "*" for anyone.'
    )
