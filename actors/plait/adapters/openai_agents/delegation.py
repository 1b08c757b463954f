"""An agent that is a tool. It runs in the flow, so its requests and tools are steps themselves."""

import asyncio
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    ModelSettings,
    RawResponsesStreamEvent,
    RunConfig,
    RunHooks,
)
from agents.logger import logger
from agents.tool_context import ToolContext

from plait.adapters.openai_agents import private
from plait.adapters.openai_agents.callbacks import Callbacks, resolved, step
from plait.adapters.openai_agents.refusals import check_agent_tool
from plait.adapters.openai_agents.scope import Listener, current
from plait.adapters.openai_agents.tools import Unfinished


def untimed(settings: Any) -> Any:
    """A request's timeout is its step's. In the flow it would count time spent in a queue."""
    timed = isinstance(settings, ModelSettings) and settings.timeout is not None
    return replace(settings, timeout=None) if timed else settings


class Delegation:
    def __init__(self, tool: FunctionTool, twin: Agent[Any], callbacks: Callbacks) -> None:
        self._name, self._code = tool.qualified_name, private.code_of(tool)
        given = self._given = private.agent_tool_options(tool)
        check_agent_tool(tool, given)
        self._names = {
            option: callbacks.name(given[option], option)
            for option in ("custom_output_extractor", "on_stream")
            if given[option]
        }
        self._twin, self._hooks = twin, callbacks.hooks(given["hooks"], RunHooks)
        self._config = given["run_config"] and _config_twin(given["run_config"], callbacks)

    async def __call__(self, call: ToolContext[Any], text: str) -> Any:
        outer, parts = current(), {"hooks": self._hooks}
        config, on_stream = self._given["run_config"], self._given["on_stream"]
        if extract := self._given["custom_output_extractor"]:
            name = self._names["custom_output_extractor"]
            parts["custom_output_extractor"] = lambda r: step(name, lambda _: extract(r), call)
        if on_stream:
            parts["on_stream"] = lambda payload: self._report(call, payload)
            parts["on_stream_max_pending_events"] = None  # each event now waits for a step
        scope = replace(
            outer,
            path=outer.next_id("agent", self._name, call.tool_call_id),
            config=config or outer.config,
            has_config=outer.has_config or config is not None,
            streams=bool(on_stream),
            acting=set(),
            listener=on_stream and self._listener(call),
        )
        run = private.agent_tool_twin(self._code, self._twin, self._config, **parts)
        try:
            with scope.entered():
                return await run(call, text)
        except Exception as error:
            # The outer model might try again, so it hears nothing while a call may be in doubt.
            if scope.acting:
                await asyncio.wait(scope.acting)
            if error in scope.outages and any(p.startswith(scope.path) for p in scope.acted):
                raise Unfinished(
                    f"The model of {self._name!r} failed after that agent had acted, so calling it "
                    f"again might repeat a tool. Retry the run. The cause: {error!r}"
                ) from error
            raise

    async def _report(self, call: ToolContext[Any], payload: dict[str, Any]) -> None:
        async def code(_: Any, agent: Agent[Any]) -> None:
            await resolved(self._given["on_stream"](payload | {"agent": agent}))

        await step(self._names["on_stream"], code, call, payload["agent"], fails_on=(Exception,))

    def _listener(self, call: ToolContext[Any]) -> Listener:
        async def listen(agent: Agent[Any], data: Any) -> None:
            payload = {"event": RawResponsesStreamEvent(data), "tool_call": call.tool_call}
            try:
                await resolved(self._given["on_stream"](payload | {"agent": agent}))
            except Exception:
                logger.exception("The on_stream of %s raised", self._name)

        return listen


def _config_twin(config: RunConfig, callbacks: Callbacks) -> RunConfig:
    return replace(
        config,
        model=None,  # the model's twin chooses it
        model_settings=untimed(config.model_settings),
        input_guardrails=callbacks.guardrails(config.input_guardrails),
        output_guardrails=callbacks.guardrails(config.output_guardrails),
        tracing_disabled=True,
    )
