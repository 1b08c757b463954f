"""A chat that may go on for ever: it has no step limit, and keeps only its last few lines."""

import asyncio

from pydantic import BaseModel

from plait import END, START, Graph, Runtime


class Chat(BaseModel):
    message: str = ""
    recent: list[str] = []


graph = Graph("endless_chat", Chat, max_steps=None)
graph.wait("inbox", into="message", mailbox=True)


@graph.model
async def reply(state: Chat):
    answer = f"You said {state.message!r}."  # a real chat would call a model here
    return {"recent": [*state.recent, state.message, answer][-4:]}


graph.edge(START, "inbox")
graph.edge("inbox", END, when=lambda state: state.message == "bye")
graph.chain("inbox", reply, "inbox")


async def main() -> None:
    async with Runtime(graph) as runtime:
        run = await runtime.start(graph)
        for message in ("hello", "are you there?", "what is a plait?"):
            await run.signal("inbox", message)
            print((await run.settled()).state["recent"][-1])
        await run.signal("inbox", "bye")
        print("Kept:", (await run.result()).recent)


if __name__ == "__main__":
    asyncio.run(main())
