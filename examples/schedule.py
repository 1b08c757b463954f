"""A graph that starts by the clock: here every second, to be quick to watch."""

import asyncio
from datetime import datetime
from typing import TypedDict

from plait import END, START, Graph, Runtime


class Report(TypedDict):
    tick: datetime


graph = Graph("report", Report)


@graph.compute
def write(state: Report):
    print(f"report for {state['tick']:%H:%M:%S %Z}")


graph.chain(START, write, END)
# At nine on weekdays would be "0 9 * * 1-5".
graph.schedule("* * * * * *", tz="Europe/Berlin", name="often", input=lambda tick: {"tick": tick})


async def main() -> None:
    async with Runtime(graph) as runtime:
        while len(runs := await runtime.runs(labels={"schedule": "often"}, limit=2)) < 2:
            await asyncio.sleep(0.1)
        for run in reversed(runs):
            await runtime.run(run.id).result()
            print("completed", run.id)


if __name__ == "__main__":
    asyncio.run(main())
