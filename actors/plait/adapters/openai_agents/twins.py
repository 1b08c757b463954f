"""Twins of an agent and of all that it reaches. The user's own objects are never changed."""

import copy
from typing import Any

from agents import Agent, AgentHooks, FunctionTool, Handoff, RunContextWrapper

from plait.adapters.openai_agents import handoffs, private
from plait.adapters.openai_agents.callbacks import Callbacks
from plait.adapters.openai_agents.delegation import Delegation, untimed
from plait.adapters.openai_agents.models import MODEL, DurableModel
from plait.adapters.openai_agents.refusals import check_agent
from plait.adapters.openai_agents.tools import DurableTool
from plait.adapters.options import Step, tool_step
from plait.adapters.signatures import ToolSignature


class Twins:
    """Making them raises `InvalidGraph` for whatever cannot be made durable."""

    def __init__(self, root: Agent[Any]) -> None:
        self.originals: dict[int, Any] = {}  # by the id of their twins
        self._tools: dict[str, Step] = {}  # the steps that a model asks for
        self.has_servers = False
        self._callbacks = Callbacks()
        self._twins: dict[int, Agent[Any]] = {}  # by the id of their originals
        self._kept: list[Any] = []  # so that no other object takes the id of one
        self.root = self._agent(root)

    @property
    def steps(self) -> dict[str, Step]:
        callbacks = dict.fromkeys(self._callbacks.names, Step("compute"))
        return callbacks | {MODEL: Step("model")} | self._tools

    def speakers(self) -> list[Agent[Any]]:
        """The twins that a conversation can be handed to, beginning with the root."""
        found = [self.root]
        for twin in found:
            for each in self.originals[id(twin)].handoffs:
                target = handoffs.target_of(each) if isinstance(each, Handoff) else each
                if not any(self._twins[id(target)] is known for known in found):
                    found.append(self._twins[id(target)])
        return found

    def _agent(self, agent: Agent[Any]) -> Agent[Any]:
        if id(agent) in self._twins:
            return self._twins[id(agent)]
        check_agent(agent)
        twin = self._twins[id(agent)] = copy.copy(agent)
        self.originals[id(twin)], callbacks = agent, self._callbacks
        twin.model, twin.model_settings = DurableModel(agent), untimed(agent.model_settings)
        twin.instructions = callbacks.setting(agent.instructions, "instructions")
        twin.prompt = callbacks.prompt(agent.prompt)
        twin.input_guardrails = callbacks.guardrails(agent.input_guardrails)
        twin.output_guardrails = callbacks.guardrails(agent.output_guardrails)
        twin.hooks = callbacks.hooks(agent.hooks, AgentHooks)
        twin.tools = [self._tool(tool) for tool in agent.tools]
        twin.handoffs = [self._handoff(each) for each in agent.handoffs]
        if agent.mcp_servers:
            self._serve(twin, agent)
        return twin

    def _tool(self, tool: Any) -> Any:
        if not isinstance(tool, FunctionTool):
            return tool
        inner = private.agent_in(tool)
        if not (inner and tool.qualified_name in self._tools):
            step = Step("agent" if inner else "tool", True, private.signature_of(tool))
            self._tools[tool.qualified_name] = step
        delegate = Delegation(tool, self._agent(inner), self._callbacks) if inner else None
        twin = DurableTool(tool, self._callbacks, delegate).twin
        self.originals[id(twin)] = tool
        self._kept.append(twin)
        return twin

    def _handoff(self, handoff: Any) -> Any:
        if not isinstance(handoff, Handoff):
            return self._agent(handoff)
        target = self._agent(handoffs.target_of(handoff))
        if handoffs.has_callback(handoff):
            self._tools[handoff.tool_name] = tool_step(ToolSignature(handoff.input_json_schema))
        return handoffs.handoff_twin(handoff, target, self._callbacks)

    def _serve(self, twin: Agent[Any], agent: Agent[Any]) -> None:
        from plait.adapters.openai_agents.servers import server_twin  # importing `mcp` is slow

        async def get_mcp_tools(wrapper: RunContextWrapper[Any]) -> list[Any]:
            return [self._tool(tool) for tool in await Agent.get_mcp_tools(twin, wrapper)]

        self.has_servers = True
        twin.mcp_servers = [server_twin(server, agent) for server in agent.mcp_servers]
        vars(twin)["get_mcp_tools"] = get_mcp_tools
