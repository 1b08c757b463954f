"""The longest id that a child may have fits every index."""

from random import Random
from string import ascii_letters

from plait.protocol.requests import MAX_CHILD_ID, Append
from tests.support.appends import accept, decision, schedule, signal, start


async def test_an_id_that_does_not_compress(log):
    run = "".join(Random(0).choices(ascii_letters, k=MAX_CHILD_ID))
    question = Append(run, "question", "1", needs={"turn": 1, "read": 2})
    await accept(log, start(run), decision(1, 1, schedule(kind="wait"), run=run), question)
    await accept(log, signal(run, mark=f"{run}::{'f' * 24}"))
    assert [(owner, step.attention) for owner, step in await log.open_steps(run)] == [
        (run, "answer")
    ]
