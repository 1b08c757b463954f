"""Fixtures for the tests of the OpenAI Agents SDK's adapter."""

import pytest
from agents import set_trace_processors

set_trace_processors([])  # the default one uploads


@pytest.fixture(params=["warm", "cold"])
def warm_or_cold(request):
    if request.param == "cold":
        request.getfixturevalue("cold")
