"""What cannot be made durable, and the way round it."""

from typing import Any, Final

from agents import (
    Agent,
    CodeInterpreterTool,
    FileSearchTool,
    FunctionTool,
    HostedMCPTool,
    ImageGenerationTool,
    ToolSearchTool,
    WebSearchTool,
)

from plait import InvalidGraph
from plait.adapters.openai_agents import private

# They run within a model request, and repeating one costs only money.
_HOSTED: Final = (
    CodeInterpreterTool,
    FileSearchTool,
    ImageGenerationTool,
    ToolSearchTool,
    WebSearchTool,
)


def check_agent(agent: Agent[Any]) -> None:
    kind = type(agent)
    if any(each.__name__ == "SandboxAgent" for each in kind.__mro__):
        raise InvalidGraph(
            f"{agent.name!r} is a SandboxAgent, whose workspace would not follow the run to "
            "another worker. Run it inside a function tool of a plain Agent."
        )
    for method in ("get_all_tools", "get_mcp_tools"):
        if getattr(getattr(agent, method), "__func__", None) is not getattr(Agent, method):
            raise InvalidGraph(
                f"{agent.name!r} has its own {method}, whose tools would not be steps. "
                "List them in tools=, and choose among them with is_enabled."
            )
    for server in agent.mcp_servers:
        if getattr(server, "max_retry_attempts", 0):
            raise InvalidGraph(
                f"An MCP server of {agent.name!r} has max_retry_attempts, so it might repeat a "
                'tool. Remove that, and give steps= {"idempotent": True} for tools that allow it.'
            )
    for tool in agent.tools:
        _check_tool(tool, agent)


def check_agent_tool(tool: FunctionTool, given: dict[str, Any]) -> None:
    name = tool.qualified_name
    if tool.timeout_seconds is not None:
        raise InvalidGraph(
            f"The agent tool {name!r} has a timeout, which would hide a doubt about its own tools. "
            "Give those and its model the timeouts instead."
        )
    for option in ("session", "conversation_id"):
        if given[option] is not None:
            raise InvalidGraph(
                f"The agent tool {name!r} has a {option}, to which a replay would add its messages "
                "again. Remove that, or call Runner.run inside a function tool."
            )
    for option in ("sandbox", "input_queue"):
        if getattr(given["run_config"], option, None) is not None:
            raise InvalidGraph(
                f"The run_config of the agent tool {name!r} has a {option}, which lives in one "
                "process. Remove that, or call Runner.run inside a function tool."
            )


def _check_tool(tool: Any, agent: Agent[Any]) -> None:
    what = f"The {type(tool).__name__} of {agent.name!r}"
    if isinstance(tool, FunctionTool):
        if private.is_from_mcp(tool) and agent.mcp_config.get("tool_needs_approval"):
            raise InvalidGraph(
                f"{agent.name!r} has tool_needs_approval, and the MCP tool {tool.name!r} in "
                "tools=. List that tool's server in mcp_servers= instead."
            )
    elif isinstance(tool, HostedMCPTool):
        allowed: Any = tool.tool_config.get("allowed_tools")
        reads = isinstance(allowed, dict) and allowed.get("read_only") is True
        if not (reads and tool.tool_config.get("require_approval") == "never"):
            raise InvalidGraph(
                f"{what} acts within a model request, which may be repeated. List the server in "
                "mcp_servers= instead, or set allowed_tools={'read_only': True} and "
                "require_approval='never'."
            )
    elif not isinstance(tool, _HOSTED):
        raise InvalidGraph(
            f"{what} acts outside any step, so a replay might repeat what it did. "
            "Offer the same actions as function tools."
        )
