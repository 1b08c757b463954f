"""Which steps may run side by side after a process has died. Time is virtual."""

import asyncio

from plait.engine.quarantine import PATIENCE, Permit, Quarantine
from tests.simulator.loop import VirtualLoop


def play(steps):
    """Each step is (name, arrives, lasts, deaths, acts). Gives when each began."""

    async def step(quarantine, name, arrives, lasts, deaths, acts):
        await asyncio.sleep(arrives)
        await quarantine.enter(permit := Permit(deaths, acts))
        began = loop.time()
        await asyncio.sleep(lasts)
        quarantine.leave(permit)
        return name, began

    async def main():
        quarantine = Quarantine()
        return dict(await asyncio.gather(*(step(quarantine, *each) for each in steps)))

    loop = VirtualLoop()
    try:
        return loop.run_until_complete(main())
    finally:
        loop.close()


def test_a_few_suspects_run_one_by_one_and_apart_from_tools():
    began = play(
        [
            ("tool", 0, 2, 0, True),
            *((name, 1, 3, 1, False) for name in "abc"),
            ("later tool", 1.5, 1, 0, True),
            ("model", 3, 1, 0, False),
        ]
    )
    assert began == {"tool": 0, "a": 2, "b": 5, "c": 8, "later tool": 11, "model": 3}


def test_a_crowd_of_suspects_takes_four_rounds():
    began = play([(number, 0, 3, 1, False) for number in range(64)])
    assert sorted(set(began.values())) == [0, 3, 6, 9]


def test_after_three_deaths_nothing_runs_beside_a_suspect():
    began = play([("before", 0, 2, 0, False), ("x", 1, 3, 3, False), ("after", 1.5, 1, 0, False)])
    assert began == {"before": 0, "x": 2, "after": 5}


def test_a_long_suspect_holds_tools_up_only_for_a_while():
    began = play([("x", 0, 1000, 1, False), ("tool", 1, 1, 0, True)])
    assert PATIENCE <= began["tool"] <= PATIENCE + 1


def test_a_long_tool_holds_up_the_suspect_and_no_other_tool():
    began = play([("long", 0, 1000, 0, True), ("x", 1, 1, 1, False), ("tool", 2, 1, 0, True)])
    assert began["x"] == 1000 and began["tool"] <= PATIENCE + 1


def test_a_suspect_does_not_starve_behind_a_stream_of_long_tools():
    tools = [(number, 20 * number, 3 * PATIENCE, 0, True) for number in range(100)]
    assert play([*tools, ("x", 1, 1, 1, False)])["x"] < 10 * PATIENCE
