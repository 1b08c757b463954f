"""LangGraph. Its own loop runs as flow code, and each node, tool call and `@task` is a step."""

from plait.adapters.langgraph.adapter import LangGraphAdapter as adapt

__all__ = ["adapt"]
