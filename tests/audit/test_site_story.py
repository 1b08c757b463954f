"""The story on the published site."""

import re
from dataclasses import asdict
from typing import Annotated

import pytest

from plait import sensitive
from plait.agents import Conversation, ScriptedModel, agent, as_tool
from plait.audit.story import html
from tests.audit.test_publish import (
    MARKUP,
    SECRET,
    Page,
    check_links,
    everything,
    publish,
    serving,
    thread,
)
from tests.support import stories
from tests.support.graphs import PATIENCE
from tests.support.shell import Shell


async def test_it_nests_sub_agents_and_opens_to_what_each_model_saw(tmp_path, monkeypatch):
    site, graph = tmp_path / "site", stories.team()
    monkeypatch.setattr(html, "PAGE", 9)
    async with serving(tmp_path, graph) as runtime:
        await stories.talk(await runtime.start(graph, id="r"))
        await publish(site, runtime, "r")
    story = Page(thread(site)).text.partition("Thread")[0]
    for said in "Refunds: 30 days.", "no_cards refused the message", "waiting for a person", "USD":
        assert said in story
    assert "Refunded." in Page(thread(site, name="story/2.html")).text
    seen = [Page(each).text for each in thread(site, name="story").glob("request-*")]
    assert len(seen) == 5 and sum("Refund my card ****." in each for each in seen) == 4
    assert not any("4111" in each for each in seen)
    check_links(site)


async def test_the_requests_of_a_long_chat_are_not_repeated(tmp_path):
    site, graph = tmp_path / "site", agent("chat", ScriptedModel(lambda _: "Yes."), chat=True)
    async with serving(tmp_path, graph) as runtime:
        run = await runtime.start(graph, id="r")
        for n in range(8):
            await run.signal("message", f"<{n}>" + "x" * 11_000)
            await run.settled(PATIENCE)
        await publish(site, runtime, "r")
    seen = [Page(each).text for each in thread(site, name="story").glob("request-*")]
    assert [sum(f"<{n}>" in each for each in seen) for n in range(8)] == [2, *[1] * 7]
    assert any("Its first 13 messages are those" in each for each in seen)
    check_links(site)


async def test_a_map_opens_and_parallel_attempts_name_their_step(tmp_path):
    site, graph = tmp_path / "site", stories.mapping(concurrency=None)
    async with serving(tmp_path, graph) as runtime:
        items = [MARKUP, *map(str, range(119))]
        await (await runtime.start(graph, {"items": items}, id="r")).result(PATIENCE)
        await publish(site, runtime, "r")
    text = thread(site).read_text()
    assert "120 of 120 done" in text and "item 7" not in text
    claims = [each for each in text.split("<article") if "attempt 1 began" in each]
    assert len({re.search(r"step ([\d.]+)", each)[1] for each in claims}) == len(claims) > 1
    first, second = map(Page, sorted(thread(site, name="story").glob("map-*")))
    assert "script" not in first.tags and 'item 119 ("118"): done' in second.text
    check_links(site)


class Private(Conversation):
    pin: Annotated[int, sensitive] = 0


async def with_files(runtime, graph):
    picture = await runtime.save(SECRET.encode(), name=f"{SECRET}.png")
    page = await runtime.save(MARKUP.encode(), name="page.html")
    given = {"prompt": SECRET, "files": [asdict(picture), asdict(page)]}
    run = await runtime.start(graph, given, id="r", by=SECRET)
    await run.result(PATIENCE)
    return run, picture, page


def delegating(**options):
    inner = agent("inner", ScriptedModel([SECRET]), system=SECRET, **options)
    script = [("inner", {"prompt": SECRET}), SECRET]
    return agent("outer", ScriptedModel(script), tools=[as_tool(inner, description="Helps.")])


@pytest.mark.parametrize("how", ["flag", "erasure"])
async def test_files_are_published_on_request_and_go_with_the_payloads(tmp_path, how):
    site, shell = tmp_path / "site", Shell(tmp_path)
    async with serving(tmp_path, graph := delegating()) as runtime:
        run, picture, page = await with_files(runtime, graph)
        await publish(site, runtime, "r")
        assert not [*site.rglob("plait-file-*")] and "page.html" in Page(thread(site)).text
        if how == "erasure":
            shell("plait export r -o r.jsonl")
        shell(f"plait publish {'r' if how == 'flag' else 'r.jsonl'} -o site --files")
        await publish(site, runtime, "r")  # which takes nothing away
        names = {each.name for each in thread(site, name="files").iterdir()}
        assert names == {f"{picture.id}.png", f"{page.id}.bin"}
        assert "img" in Page(thread(site)).tags
        check_links(site)
        if how == "erasure":
            await run.erase()
        await publish(site, runtime, "r", payloads=how != "flag")
    assert SECRET not in everything(site) and MARKUP not in everything(site)
    check_links(site)


async def test_a_fork_links_to_no_child_that_the_site_lacks(tmp_path):
    async with serving(tmp_path, graph := delegating()) as runtime:
        run, *_ = await with_files(runtime, graph)
        await (await run.fork(at=(await run.snapshot()).seq - 1, id="f")).settled(PATIENCE)
        await publish(tmp_path / "site", runtime, "f")
    check_links(tmp_path / "site")


async def test_a_sub_agents_sensitive_field_withholds_the_whole_story(tmp_path):
    async with serving(tmp_path, graph := delegating(state=Private)) as runtime:
        await with_files(runtime, graph)
    Shell(tmp_path)("plait publish r -o site --files")
    assert SECRET not in everything(site := tmp_path / "site")
    assert not [*site.rglob("request-*"), *site.rglob("plait-file-*")]
    assert "inner, as a child run" in Page(thread(site)).text
