"""Models by provider. A provider's SDK loads with the first call, not before."""

import re
from typing import Any

from plait.agents.base import Model
from plait.agents.providers.anthropic import AnthropicModel
from plait.agents.providers.openai import OpenAIModel
from plait.protocol.errors import InvalidSetting

__all__ = ["AnthropicModel", "OpenAIModel", "model_for"]

_SPELLING = re.compile(r"(anthropic|openai|ollama):([^\s@]\S*?)(?:@(\w+://\S*))?")
_OLLAMA = "http://localhost:11434/v1"


def model_for(model: Model | str, /, **options: Any) -> Model:
    """The model that a string such as "anthropic:NAME" names. `options` go to its class."""
    if isinstance(model, Model) and not options:
        return model
    if hasattr(model, "bind_tools"):
        raise InvalidSetting("Wrap a LangChain chat model: LangChainModel(it).")
    if not isinstance(model, str) or not (found := _SPELLING.fullmatch(model)):
        # What was given is not echoed: it may be a key, or a URL with a password.
        raise InvalidSetting(
            'Name a model as "anthropic:NAME", "openai:NAME", "ollama:NAME" or, for a compatible '
            'server, "openai:NAME@http://host/v1". Or give a Model, without options.'
        )
    provider, name, url = found.groups()
    if url:
        if (options.get("base_url") or url) != url:
            raise InvalidSetting("The URL after the model's @ and base_url= differ. Give only one.")
        options["base_url"] = url
    elif provider == "ollama":
        options.setdefault("base_url", _OLLAMA)
    return (AnthropicModel if provider == "anthropic" else OpenAIModel)(name, **options)
