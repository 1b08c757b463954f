"""As a script under the first release, it parks runs that have an approval and a doubt open."""

import asyncio
import sys

from plait import Runtime
from plait.agents import ScriptedModel, agent, tool


def clerk(effects, version="1"):
    @tool(approval=True)
    async def refund():
        effects.append("refund")
        return "Refunded."

    async def ship():
        effects.append("ship")
        raise ConnectionError("no reply")

    model = ScriptedModel([[("refund", {}), ("ship", {})], "Done."])
    return agent("clerk", model, tools=[refund, ship], version=version)


async def park(log):
    async with Runtime(graph := clerk([]), log=log) as runtime:
        for name in "parked", "cancelled":
            run = await runtime.start(graph, {"prompt": "Go."}, id=name)
            while not ((seen := await run.settled()).waits and seen.doubts):
                await asyncio.sleep(0.01)
        await run.cancel()
        await run.settled()


if __name__ == "__main__":
    asyncio.run(park(sys.argv[1]))
