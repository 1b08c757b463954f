"""A server reads each event of a thread once, and keeps nothing that the log has lost."""

import asyncio
from collections import Counter

import httpx
import pytest

from plait.admin import Admin
from plait.web import kept
from plait.web.chat.transcript import Transcript
from tests.chat.fakes import FakeScript, on_plait
from tests.chat.support import site


@pytest.fixture
def reads(monkeypatch):
    counts, add = Counter(), Transcript.add

    def counted(self, item):
        counts[item.run, item.seq] += item.type != "chunk"
        add(self, item)

    monkeypatch.setattr(Transcript, "add", counted)
    return counts


@pytest.mark.parametrize("chat", [True, False])
async def test_no_event_is_read_twice(chat, reads, node, settings):
    async with site(node, on_plait(FakeScript(*"ABCD"), chat=chat), settings) as web:
        tab = await web.tab()
        for text in "abcd":
            seen = await tab.send(text)
        assert [each["content"] for each in seen.messages] == [*"aAbBcCdD"]
        assert (await (await web.tab()).send()).messages == seen.messages
    assert set(reads.values()) == {1}


async def test_a_thread_that_was_pushed_out_is_read_again(reads, node, settings, monkeypatch):
    monkeypatch.setattr(kept, "MOST", 1)
    async with site(node, on_plait(FakeScript("A", "B")), settings) as web:
        seen = await (await web.tab()).send("a")
        await (await web.tab("bob")).send("b")
        assert (await (await web.tab()).send()).messages == seen.messages
    assert max(reads.values()) == 2


async def test_an_erased_or_pruned_run_is_gone_from_its_thread(node, settings):
    async with site(node, on_plait(FakeScript(*"ABC"), chat=False), settings) as web:
        await (await web.tab()).send("a")
        first = await web.run()
        await (await web.tab()).send("b")
        await first.erase()
        assert (await (await web.tab()).send()).lines == ["user: b", "assistant: B"]
        await Admin(web.client).prune(0)
        assert (await (await web.tab()).send("c")).lines == ["user: c", "assistant: C"]


@pytest.mark.parametrize("chat", [True, False])
async def test_many_requests_at_once_share_a_thread(chat, backend):
    async def say(text):
        body = {"threadId": "t", "runId": "r"}
        body["messages"] = [{"id": text, "role": "user", "content": text}] if text else []
        while "not_delivered" in (events := (await http.post(web.url, json=body)).text):
            pass
        assert "RUN_FINISHED" in events, events
        return events

    script = FakeScript(*["Yes."] * 30)
    async with (
        site(None, on_plait(script, chat=chat), backend.settings) as web,
        httpx.AsyncClient(headers={"X-User": '{"id": "ann"}'}, trust_env=False, timeout=30) as http,
    ):

        async def talk(tab):
            for number in range(3):
                await say(f"<{tab}{number}>")

        await asyncio.gather(*map(talk, "aabc"))
        shown = await say("")
    for text in (f"<{tab}{number}>" for tab in "abc" for number in range(3)):
        assert shown.count(f'"content":"{text}"') == script.prompts[-1].count(text) == 1
