"""Fixtures for the adapters' tests."""

import pytest

from plait.engine.flows import Flows


@pytest.fixture
def cold(monkeypatch):
    """Every step rebuilds its flow from the log, as a worker that is new to the run would."""
    find = Flows._find

    def anew(flows, key, fold):
        flows.forget(*key)
        return find(flows, key, fold)

    monkeypatch.setattr(Flows, "_find", anew)
    monkeypatch.setattr(Flows, "held", lambda *_: None)
