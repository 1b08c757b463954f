"""Requests on one thread share what has been read of it."""

import asyncio
from contextlib import aclosing

from plait import Client, Runtime
from plait.web.chat.thread import Thread
from plait.web.users import User
from tests.chat.fakes import FakeScript, on_plait
from tests.support.waiting import until


async def test_a_request_hears_of_text_that_another_has_read_first(backend):
    speak, finish = asyncio.Event(), asyncio.Event()
    script = FakeScript([speak, "Hel", finish])
    graph = on_plait(script)
    async with Runtime(graph, **backend.settings), Client(**backend.settings) as client:
        thread = await Thread.read(client, graph.name, User(id="ann"), "t", "/chat")
        await thread.send("m", "Hi", [])
        await until(lambda: script.prompts)

        async def read_by_another():
            await Thread.read(client, graph.name, User(id="ann"), "t", "/chat")
            return thread.transcript.drafts.messages

        async with aclosing(thread.follow()) as changes:
            await anext(changes)
            speak.set()
            await until(read_by_another)
            await asyncio.wait_for(anext(changes), 30)
            assert [each.content for each in thread.transcript.drafts.messages] == ["Hel"]
        finish.set()
