"""The OpenAI Agents SDK. Its own runner drives twins of the agents, whose parts are steps."""

from plait.adapters.openai_agents.adapter import OpenAIAgents as adapt

__all__ = ["adapt"]
