"""Models, tools, and the agent that joins them. No provider's library loads until it is used."""

from plait.agents.llama_index import LlamaIndexRetriever
from plait.agents.loop import agent
from plait.agents.messages import Message
from plait.agents.model import Model, Price, Reply, Request
from plait.agents.scripted import ScriptedModel
from plait.agents.state import Conversation, Verdict
from plait.agents.tools import Approval, Tool, search_tool, tool

__all__ = [
    "Approval",
    "Conversation",
    "LlamaIndexRetriever",
    "Message",
    "Model",
    "Price",
    "Reply",
    "Request",
    "ScriptedModel",
    "Tool",
    "Verdict",
    "agent",
    "search_tool",
    "tool",
]
