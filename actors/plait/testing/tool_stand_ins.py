"""Stand-ins for an agent's tools and sub-agents, whose steps add a result to the conversation."""

import inspect
from collections.abc import Mapping
from typing import Any

from plait.graph.callables import call_with, is_context, parameters
from plait.graph.context import Context
from plait.graph.functions import is_async
from plait.graph.layout import Layout
from plait.graph.nodes import Body, NodeSpec
from plait.graph.outcomes import NOT_DONE


def for_agent(stand_in: Any, node: NodeSpec, layout: Layout, *, reconciles: bool = False) -> Any:
    """It is written like a tool, or like a node's body, whose patch may have the call's `result`.

    A stand-in for any other node is given back as it is.
    """
    rounds = layout.declared.rounds
    if not (rounds and node.deferred and callable(stand_in)):
        return stand_in
    # Only now, so that testing a plain graph does not load the agents' package.
    from plait.agents.loop.acting import answered, passages_text
    from plait.agents.loop.team import Team
    from plait.agents.tools import argument_names

    team: Team = rounds.plan.team
    taken = [each.name for each in parameters(stand_in) if not is_context(each)]
    own = {"result", "passages"} - team.run.own_fields
    fields = own | layout.declared.schema.reducers.keys()

    def begin(state: Any, ctx: Context) -> tuple[Any, bool]:
        """What it returned, and whether that may be a patch."""
        tool = team.slots[node.name].tool(ctx.item)
        arguments = tool.parse(ctx.item["arguments"])
        by_name = any(each.kind == each.VAR_KEYWORD for each in parameters(stand_in))
        if by_name or (taken and taken[0] in argument_names(tool)):
            return call_with(stand_in, arguments, ctx), False
        return Body(stand_in, f"The stand-in for {node.name!r}").call(state, ctx), True

    def end(ctx: Context, value: Any, may_be_patch: bool) -> Any:
        if reconciles and (value is None or value is NOT_DONE):
            return value
        patch: dict[str, Any] = {}
        if may_be_patch and isinstance(value, Mapping) and value and value.keys() <= fields:
            if "messages" in value:
                return value
            patch = {name: part for name, part in value.items() if name not in own}
            found = (p if isinstance(p, Mapping) else vars(p) for p in value.get("passages", ()))
            value = (
                passages_text(found) if "passages" in own & value.keys() else value.get("result")
            )
        return patch | {team.results: [answered(ctx.item, value)]}

    def plain(state: Any, ctx: Context) -> Any:
        value, may_be_patch = begin(state, ctx)
        later = inspect.isawaitable(value)
        return finish(ctx, value, may_be_patch) if later else end(ctx, value, may_be_patch)

    async def finish(ctx: Context, value: Any, may_be_patch: bool) -> Any:
        return end(ctx, await value, may_be_patch)

    async def awaited(state: Any, ctx: Context) -> Any:
        return await finish(ctx, *begin(state, ctx))

    return awaited if is_async(stand_in) else plain
