"""Models, tools, and the agent that joins them. No provider's library loads until it is used."""

from plait.agents.base import Model, Price, Progress, Reply, Request, Usage
from plait.agents.history import conversation
from plait.agents.langchain import LangChainModel
from plait.agents.langchain_tools import langchain_tool
from plait.agents.llama_index import LlamaIndexRetriever
from plait.agents.loop.declare import agent, as_tool
from plait.agents.loop.delegates import ask_user
from plait.agents.loop.guardrails import Refuse
from plait.agents.mcp import McpToolError, McpTools
from plait.agents.messages import Message, ToolCall
from plait.agents.model_log import model_calls
from plait.agents.providers import AnthropicModel, OpenAIModel
from plait.agents.providers import model_for as model
from plait.agents.scripted import ScriptedModel
from plait.agents.state import Conversation, Verdict
from plait.agents.tools import Approval, Tool, search_tool, tool

__all__ = [
    "AnthropicModel",
    "Approval",
    "Conversation",
    "LangChainModel",
    "LlamaIndexRetriever",
    "McpToolError",
    "McpTools",
    "Message",
    "Model",
    "OpenAIModel",
    "Price",
    "Progress",
    "Refuse",
    "Reply",
    "Request",
    "ScriptedModel",
    "Tool",
    "ToolCall",
    "Usage",
    "Verdict",
    "agent",
    "as_tool",
    "ask_user",
    "conversation",
    "langchain_tool",
    "model",
    "model_calls",
    "search_tool",
    "tool",
]
