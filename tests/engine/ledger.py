"""Starting the app's runs, and checking what they paid."""

import asyncio
from pathlib import Path


async def start(client, graph, count, **input):
    return await asyncio.gather(*(client.start(graph, input, id=f"r{n}") for n in range(count)))


def lines(folder: Path, name: str = "ledger") -> list[str]:
    file = folder / name
    return sorted(file.read_text().splitlines()) if file.exists() else []


async def assert_paid_once(folder: Path, runs, steps=range(1, 11)) -> None:
    snapshots = await asyncio.gather(*(run.settled(timeout=60) for run in runs))
    assert [each.status for each in snapshots] == ["completed"] * len(runs)
    assert lines(folder) == sorted(f"{run.id} {step}" for run in runs for step in steps)


async def results(runs) -> list[str]:
    events = [event for run in runs for event in await run.events()]
    return [event.data["result"] for event in events if event.type == "outcome"]
