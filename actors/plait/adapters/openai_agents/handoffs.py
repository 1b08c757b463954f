"""A handoff's twin. Its `on_handoff` may have an effect, so that is a tool under its name."""

import json
from typing import Any

from agents import Agent, Handoff, RunContextWrapper

from plait import InvalidGraph
from plait.adapters.openai_agents import private
from plait.adapters.openai_agents.callbacks import Callbacks, resolved
from plait.adapters.openai_agents.scope import current
from plait.adapters.openai_agents.tools import InvalidArguments, arguments_of, is_misuse
from plait.adapters.openai_agents.visits import Visit
from plait.adapters.signatures import ToolSignature
from plait.adapters.steps import Arguments, Native, Refusal


class _Refused(Exception):
    """Nobody approved the handoff, so the agent that asked for it goes on."""


def target_of(handoff: Handoff[Any, Any]) -> Agent[Any]:
    if (code := private.handoff_code(handoff)) is None:
        raise InvalidGraph(
            f"The handoff {handoff.tool_name!r} has its own on_invoke_handoff, so its agent is not "
            "known. Make it with handoff(agent, on_handoff=…), and choose with is_enabled."
        )
    target: Agent[Any] = private.held_by(code)["agent"]
    return target


def has_callback(handoff: Handoff[Any, Any]) -> bool:
    return private.held_by(private.handoff_code(handoff))["on_handoff"] is not None


def handoff_twin(
    handoff: Handoff[Any, Any], target: Agent[Any], callbacks: Callbacks
) -> Handoff[Any, Any]:
    name, code = handoff.tool_name, private.handoff_code(handoff)
    callback = private.held_by(code)["on_handoff"]
    check = private.rebound(code, agent=target, on_handoff=callback and (lambda *_: None))
    signature = ToolSignature(handoff.input_json_schema)

    async def invoke(wrapper: RunContextWrapper[Any], text: str | None = None) -> Agent[Any]:
        await check(wrapper, text)
        scope, visit, arguments = current(), Visit(name, wrapper), arguments_of(text)
        steps, id = scope.turn.steps, scope.next_id("handoff", name)
        edited = await steps.approve(name, arguments, id, False, signature)
        if isinstance(edited, Refusal):
            raise _Refused(edited.text)
        if edited is not None:
            arguments, text = edited, json.dumps(edited)

        async def run(own: RunContextWrapper[Any]) -> None:
            try:
                await check(own, text)
            except Exception as error:
                raise InvalidArguments(str(error)) from error
            await code(own, text)

        async def body(_: Arguments) -> Native:
            return Native((await visit.run(run))[1])

        async with visit.in_turn():
            end = await steps.tool(name, arguments, body, id=id, asked=True, signature=signature)
            if isinstance(end.result, Native):
                visit.apply(end.result.data)
        return target

    async def explain(wrapper: RunContextWrapper[Any], error: Exception) -> Any:
        if isinstance(error, _Refused):
            return str(error)
        if handoff.failure_error_function is None or is_misuse(error):
            raise error
        return await resolved(handoff.failure_error_function(wrapper, error))

    twin = private.handoff_twin(handoff, invoke if callback else check)
    twin.failure_error_function = explain
    twin.is_enabled = callbacks.setting(handoff.is_enabled, "is_enabled")
    return twin
