"""What the console looks for is found alike in SQLite and PostgreSQL."""

from plait import Runtime
from plait.admin.status import known_queues
from plait.client.session import session_of
from plait.store import search
from tests.support.graphs import reaches
from tests.support.troubles import asking_each, invoices, rendering, reviewing
from tests.support.waiting import until


async def test_text_children_and_queues(url, namespace):
    graphs = asking_each(), rendering()
    async with Runtime(*graphs, log=url, namespace=namespace, pools=["default"]) as runtime:
        store = session_of(runtime).store
        await (await runtime.start("each", invoices(11), id="Él_1")).settled(30)
        film = await runtime.start("rendering", id="Élx1!", labels={"who": "Ada 5%\\"})
        await reaches(film, lambda now: now.seq > 1)

        async def found(text, **more):
            return [run.id for run in await store.find_runs(20, text=text, children=False, **more)]

        assert await found("ÉL") == ["Élx1!", "Él_1"]
        assert await found("l_") == ["Él_1"]
        for text in "!", "%", "\\", "aDA":
            assert await found(text) == ["Élx1!"]
        assert await found("who") == await found("l", marked=True) == []
        children = await search.children(store, "Él_1")
        assert children == {f"Él_1::1.{index}.1": "waiting" for index in range(11)}
        assert list(children)[-2:] == ["Él_1::1.9.1", "Él_1::1.10.1"]
        assert await search.due_in(store, "rendering.1.tool.big%20gpu", 1e12) == ["Élx1!"]


async def test_a_stall_is_found_behind_older_runs(url, namespace, monkeypatch):
    settings = {"log": url, "namespace": namespace}
    async with Runtime(reviewing("check"), rendering(), **settings, pools=["default"]) as runtime:
        for id in "abc":
            await runtime.start("rendering", id=id)
        await (run := await runtime.start("reviewing", id="r")).settled(30)
        await run.pause()
        await run.signal("check", True)
    monkeypatch.setattr(search, "LOOKED_AT", 2)
    async with Runtime(reviewing("sign"), **settings) as runtime:
        store = session_of(runtime).store
        queues = await known_queues(store)
        assert await search.stalled(store, queues, store.now()) == []
        await runtime.run("r").resume()
        found = await until(lambda: search.stalled(store, queues, store.now()))
        assert [run.id for run in found] == ["r"]
