"""Whatever a test shows a scripted model must also be a request that each provider takes."""

import pytest

from plait.agents import ScriptedModel
from plait.agents.providers import anthropic, chat, responses
from plait.agents.providers.wire import sendable
from tests.agents import fake_rules


@pytest.fixture(autouse=True)
def strict_scripts(monkeypatch):
    complete, refusals = ScriptedModel.complete, []

    async def checked(self, request, progress):
        reply, sent = await complete(self, request, progress), sendable(request)
        try:
            for api in (anthropic, chat, responses):
                getattr(fake_rules, api.__name__.rpartition(".")[2])(api.body(sent, "fake"))
        except Exception as refusal:  # raised here, it would only be retried
            refusals.append(refusal)
        return reply

    monkeypatch.setattr(ScriptedModel, "complete", checked)
    yield
    assert refusals == []
