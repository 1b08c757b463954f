"""An adopted graph gives what it gives natively, and does each thing as often."""

from collections import Counter

import pytest

from tests.adapters.on_langgraph.programs import PROGRAMS
from tests.adapters.on_langgraph.support import comparable, finished, natively, started


@pytest.mark.parametrize("build", PROGRAMS.values(), ids=PROGRAMS)
async def test_it_runs_as_it_does_natively(build, either):
    native, adopted = [], []
    expected = await natively(*build(native))
    graph, input, answer, context = build(adopted)
    async with started(graph, input, context=lambda _: context) as run:
        assert comparable(await finished(run, answer)) == comparable(expected)
    assert Counter(adopted) == Counter(native)
