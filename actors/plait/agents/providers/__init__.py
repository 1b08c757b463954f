"""Models by provider."""

from plait.agents.model import Model


def model_for(model: Model | str) -> Model:
    assert isinstance(model, Model)
    return model
