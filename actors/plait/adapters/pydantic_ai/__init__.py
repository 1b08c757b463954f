"""The adapter for Pydantic AI. The agent's own loop is the flow, on its API for durable engines."""

from plait.adapters.pydantic_ai.adapter import PydanticAI as adapt

__all__ = ["adapt"]
