"""The longest id that a child may have fits every index."""

from random import Random
from string import ascii_letters

from plait.machine.children import MAX_CHILD_ID
from tests.support.appends import accept, decision, question, schedule, signal, start


async def test_an_id_that_does_not_compress(log):
    run = "".join(Random(0).choices(ascii_letters, k=MAX_CHILD_ID))
    await accept(log, start(run), decision(1, 1, schedule(kind="wait"), run=run), question(run))
    await accept(log, signal(run, once=f"{run}::{'f' * 24}"))
    assert [(owner, step.attention) for owner, step in await log.open_steps(run)] == [
        (run, "answer")
    ]
