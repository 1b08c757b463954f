"""An adopted graph gives what it gives natively, and does each thing as often."""

from collections import Counter

import pytest

from tests.adapters.on_langgraph.programs import PROGRAMS
from tests.adapters.on_langgraph.support import comparable, finished, natively, started

# A flow that is kept between steps would show if one of these had changed its objects.
WARM = [
    "nodes_that_return_the_whole_state",
    "nodes_that_change_the_state_in_place",
    "a_delta_channel_and_a_reducer_that_works_in_place",
    "typed_state",
    "an_agent_with_middleware",
    "an_entrypoint",
]


@pytest.mark.parametrize("name", PROGRAMS)
async def test_it_runs_as_it_does_natively_when_every_step_replays_it(name, cold):
    await compare(PROGRAMS[name])


@pytest.mark.parametrize("name", WARM)
async def test_it_runs_as_it_does_natively(name):
    await compare(PROGRAMS[name])


async def compare(build):
    native, adopted = [], []
    expected = await natively(*build(native))
    graph, input, answer, context = build(adopted)
    async with started(graph, input, context=lambda _: context) as run:
        assert comparable(await finished(run, answer)) == comparable(expected)
    assert Counter(adopted) == Counter(native)
