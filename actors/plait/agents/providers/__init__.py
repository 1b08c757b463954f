"""Models by provider. A provider's SDK loads with the first call, not before."""

from plait.agents.base import PROVIDERS, model_for
from plait.agents.providers.anthropic import AnthropicModel
from plait.agents.providers.openai import OpenAIModel

__all__ = ["AnthropicModel", "OpenAIModel", "model_for"]

PROVIDERS.update(anthropic=AnthropicModel, openai=OpenAIModel, ollama=OpenAIModel)
